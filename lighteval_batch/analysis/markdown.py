"""Markdown in which every name stays text."""

import re
from collections.abc import Iterable, Sequence

# The colon and the dot would make a link of an address.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$!@]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def as_text(text: str) -> str:
    """Escapes a text, and puts it on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """Returns a table of cells that are Markdown already."""
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])
