"""Whether the program in an answer passes its row's tests."""

import ast
import keyword
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.code.sandbox import ProgramEnd, Sandbox
from lighteval_batch.metrics.metric import (
    Metric,
    SampleLevelComputation,
    SampleLevelMetric,
    check_count,
)
from lighteval_batch.metrics.sampling import PassAtK
from lighteval_batch.samples import Doc, ModelResponse, Notes, SamplingMethod

# Its indentation, its code, and its closing fence, which an answer that was cut off lacks.
_BLOCK = re.compile(r"^( *)```[^`\n]*\n(.*?)(^\1```|^```|```[ \t]*\Z|\Z)", re.MULTILINE | re.DOTALL)
# In a chat reply, a fence may also share its line with prose or with the end of the code.
_REPLY_BLOCK = re.compile(
    r"^( *)(?:```[^`\n]*|[^\s`][^`\n]*```\w*[ \r]*(?!\s*```))\n(.*?)"
    r"(^\1```|^```|```[ \t]*\Z|(?<=[^\s`]) ?```(?=[ \r]*$| [A-Z])|\Z)",
    re.MULTILINE | re.DOTALL,
)
_STATEMENT = re.compile(
    rf"""^(?:(?:{"|".join(keyword.kwlist)})\b|[@"']|[\w.]+[(\[]|[\w.]+(?:[,:] *\w\S*)? *=)""",
    re.MULTILINE,
)
_DEFINITION = re.compile(r"^(?:def |class |import |from |[A-Z_]+ *=)", re.MULTILINE)
_SENTENCE = re.compile(r"^[A-Z][\w']*(?:,? [a-z`]|[.:!]\s*$)", re.MULTILINE)


class PassesTests(SampleLevelComputation):
    """Scores one answer, by these keys of `doc.specific`.

    `tests`: code that raises if the program is wrong. `entry_point`: the function asked for.
    `stub`, if any: code that ends in that function's signature and docstring. An answer may then
    be the body alone, which ends at the first of `body_ends`.
    """

    runs_code = True

    def __init__(
        self, seconds: int = 10, memory_mib: int = 1024, body_ends: Sequence[str] = ()
    ) -> None:
        check_count("A program's seconds", seconds)
        check_count("A program's memory_mib", memory_mib)
        self.sandbox, self.body_ends = Sandbox(seconds, memory_mib), body_ends
        self.time_limit = self.sandbox.longest_run

    def check(self) -> None:
        if self.sandbox.run(["import math; bytearray(1 << 20)"]) != ProgramEnd.PASSED:
            raise InputError(f"Python cannot run within {self.sandbox}. Allow it more memory.")

    def check_doc(self, doc: Doc) -> None:
        for key in "tests", "entry_point":
            if not isinstance((doc.specific or {}).get(key), str):
                raise InputError(f"A row of a code task needs {key!r}, as text, in its specific.")
        _check_tests((doc.specific or {})["tests"])

    def compute(self, doc: Doc, model_response: ModelResponse) -> int:
        self.check_doc(doc)
        row = doc.specific or {}
        program = self.program(model_response.final_text[0], row["entry_point"], row.get("stub"))
        outcome = self.sandbox.run([*program, row["tests"]])
        timed_out = int(outcome == ProgramEnd.TIMED_OUT)
        doc.notes |= Notes(other={"outcomes": [outcome.value]}, timed_out=timed_out)
        return int(outcome == ProgramEnd.PASSED)

    def program(self, answer: str, entry_point: str, stub: str | None) -> list[str]:
        """Returns the sources that make up an answer's program, to be run in turn."""
        answer = answer.rpartition("[BEGIN]")[2].partition("[DONE]")[0]  # MBPP's delimiters
        bare = answer.partition("\n```")[0]
        is_body = stub and re.match(r"\s*(  |\t)[^\s`]", bare)
        is_reply = not is_body and not _STATEMENT.match(re.sub(r"\A(\s|#.*)*", "", answer))
        # The last block is a model's final word, unless it was cut off.
        found = (_REPLY_BLOCK if is_reply else _BLOCK).findall(answer)
        blocks = [code for _, code, _ in sorted(found, key=lambda block: bool(block[2]))]
        sources = [textwrap.dedent(code) for code in blocks]
        defines = re.compile(rf"^def\s+{re.escape(entry_point)}\s*\(", re.MULTILINE).search
        others = [code for code in sources if is_reply and not defines(code)]
        helpers = [_attempt(code) for code in others if _DEFINITION.search(code)]
        for code in [*reversed(sources), _without_prose(bare) if is_reply else bare.lstrip()]:
            if defines(code):
                # The stub holds imports and helpers that an answer need not repeat.
                return [stub or "", *helpers, code]
        code = blocks[0] if blocks and not is_body else bare
        if not stub:
            return [code.lstrip()]
        ends = [code.index(end) for end in self.body_ends if end in code]
        return [stub + code[: min(ends, default=None)]]


@lru_cache(maxsize=1)  # each of a row's answers asks again
def _check_tests(tests: str) -> None:
    """Refuse tests that no program could pass, which would count against the model."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about their escapes
            tree = ast.parse(tests)
    except SyntaxError as error:
        raise InputError(f"Its tests are not Python: {error.msg}, line {error.lineno}.") from error
    if missing := set(_needed_modules(tree)) - sys.stdlib_module_names - {"program"}:
        raise InputError(
            f"Its tests import {min(missing)}, and the sandbox has only the standard library."
        )


def _needed_modules(node: ast.AST) -> Iterator[str]:
    """Yields the packages that this code imports outside a `try`."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield node.module.partition(".")[0]
    elif not isinstance(node, ast.Try):
        for child in ast.iter_child_nodes(node):
            yield from _needed_modules(child)


def _without_prose(reply: str) -> str:
    start = _STATEMENT.search(reply)
    return _SENTENCE.split(reply[start.start() :])[0] if start else reply.lstrip()


def _attempt(block: str) -> str:
    """Wraps a block of code so that its failure is ignored.

    Another block may hold helpers, or else an example or output, whose failure is no fault.
    """
    return f"try:\n    exec({block!r})\nexcept BaseException:\n    pass"


def code_pass_at_1(scorer: PassesTests) -> Metric:
    """Returns a code task's `pass@1`, whose scorer an entry's `pass@10` or `avg@4` takes."""
    computation = PassAtK(1, sample_scoring_function=scorer)
    return SampleLevelMetric("pass@1", True, SamplingMethod.GENERATIVE, computation)
