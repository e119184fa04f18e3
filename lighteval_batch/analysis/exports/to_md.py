"""The side-by-side table as Markdown. The rest of an existing file, such as a model card, stays."""

import re
from collections.abc import Sequence

from lighteval_batch.analysis import markdown
from lighteval_batch.analysis.side_by_side import SideBySide
from lighteval_batch.config.outputs import Target
from lighteval_batch.results.reading import Results
from lighteval_batch.storage.folder import folder_and_name

START, END = b"<!-- lighteval-batch scores -->", b"<!-- end of scores -->"
# From the last start before an end, so that a start that lost its end takes no text with it.
_SCORES = re.compile(b"%b(?:(?!%b).)*?%b" % (START, START, END), re.DOTALL)


def export(results: Sequence[Results], target: Target, prefix: str) -> None:
    scores = SideBySide(results)
    header, *rows = scores.lines("**{}**", markdown.as_text)
    parts = [markdown.table(header, rows), *map(markdown.as_text, scores.notes())]
    text = "\n\n".join(parts).encode(errors="backslashreplace")
    block = b"\n\n".join([START, text, END])
    folder, name = folder_and_name(target.place)
    before = folder.read(name) if folder.exists(name) else b""
    after, replaced = _SCORES.subn(lambda _: block, before, count=1)
    if not replaced:
        after = b"\n\n".join(filter(None, [before.rstrip(b"\r\n"), block])) + b"\n"
    folder.write(name, after)
