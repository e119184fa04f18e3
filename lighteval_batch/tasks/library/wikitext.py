"""WikiText: perplexity on whole Wikipedia articles. Merity et al. 2016, CC BY-SA 3.0 and GFDL.

The model reads the text with its word-level spacing undone, as is usual since GPT-2. Words and
bytes are counted on the text as published.
"""

import re

from lighteval_batch.metrics.builtin import Metrics
from lighteval_batch.samples import Doc
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

# Applied in this order; another order gives another text.
_RESPACING = [
    ("s '", "s'"),
    *((f" @{re.escape(mark)}@ ", mark) for mark in "-,."),
    *((f" {re.escape(mark)} ", f"{mark} ") for mark in ":;.!?,"),
    *(
        (rf"\{left}\s*([^\{right}]*?)\s*\{right}", rf"{left}\1{right}")
        for left, right in zip("([{\"'", ")]}\"'", strict=True)
    ),
    *((" ".join("=" * level), "=" * level) for level in (4, 3, 2)),
    (" ° ", "°"),
    (" \n", "\n"),
    ("\n ", "\n"),
    (" N ", " 1 "),
    (" 's", "'s"),
]


def wikitext_prompt(row: Row, task_name: str) -> Doc:
    text = row["page"]
    for pattern, replacement in _RESPACING:
        text = re.sub(pattern, replacement, text)
    return Doc(text, original_query=row["page"])


TASKS_TABLE = [
    LightevalTaskConfig(
        name="wikitext:103:document_level",
        prompt_function=wikitext_prompt,
        hf_repo="EleutherAI/wikitext_document_level",
        hf_subset="wikitext-103-raw-v1",
        evaluation_splits=["test"],
        metrics=[Metrics.word_perplexity, Metrics.byte_perplexity, Metrics.bits_per_byte],
    )
]
