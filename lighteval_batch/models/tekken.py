"""Mistral's own tokenizer file, read as a tokenizer like any other.

With mistral_common installed, transformers would give a class that has no chat template and does
not read special tokens in a text.
"""

from pathlib import Path
from typing import Any

from lighteval_batch.config.models import ModelConfig

TEKKEN_FILE = "tekken.json"


def load_tekken(folder: Path, config: ModelConfig) -> Any:
    from transformers import AutoTokenizer
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    if (folder / "tokenizer.json").exists():
        # Early ones were published with another pattern for words than their tekken.json has.
        return AutoTokenizer.from_pretrained(
            folder,
            mistral_format=False,
            fix_mistral_regex=True,
            trust_remote_code=config.trust_remote_code,
        )
    tokenizer = convert_tekken_tokenizer(str(folder / TEKKEN_FILE))
    if tokenizer.chat_template is None and config.override_chat_template is not False:
        raise ValueError(
            f"Only mistral-common knows the chat format of a {TEKKEN_FILE}. Install it, or set "
            "override_chat_template=false in model_args for plain prompts."
        )
    tokenizer.add_bos_token = True
    return tokenizer
