"""WikiText: perplexity on Wikipedia articles, whole or a line at a time.

The model reads the text with its word-level spacing undone, as is usual since GPT-2. Words and
bytes are counted on the text as published.
"""

import re
from dataclasses import replace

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
    return Doc(_respaced(row["page"]), original_query=row["page"])


def wikitext_line_prompt(row: Row, task_name: str) -> Doc | None:
    line = row["text"]
    return Doc(_respaced(line).strip(), original_query=line.strip()) if line.strip() else None


def _respaced(text: str) -> str:
    for pattern, replacement in _RESPACING:
        text = re.sub(pattern, replacement, text)
    return text


_ARTICLES = LightevalTaskConfig(
    name="wikitext:103:document_level",
    prompt_function=wikitext_prompt,
    hf_repo="EleutherAI/wikitext_document_level",
    hf_subset="wikitext-103-raw-v1",
    evaluation_splits=["test"],
    metrics=[Metrics.word_perplexity, Metrics.byte_perplexity, Metrics.bits_per_byte],
    source="Merity et al. 2016",
    licence="CC BY-SA 3.0 and GFDL",
)
TASKS_TABLE = [
    _ARTICLES,
    replace(
        _ARTICLES,
        name="wikitext_lines",
        prompt_function=wikitext_line_prompt,
        hf_repo="Salesforce/wikitext",
        hf_subset="wikitext-2-raw-v1",
    ),
]
