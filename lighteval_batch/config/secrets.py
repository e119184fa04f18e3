"""Manifests are copied into runs, jobs and results, so they must hold no secret."""

import re

from lighteval_batch.config.text import located
from lighteval_batch.errors import InputError

_SECRET_KEY = re.compile(
    r"(?i:(.*(hf|hub|api|auth|access|bearer|sas|session)[_-])?token|(.*-)?authorization"
    r"|.*(api[_-]?key|password|client[_-]?secret|(secret|secret_access|account|storage)_key))"
    r"|[A-Z_]+_(?<!OS_)(?<!PAD_)(?<!IMPLICIT_)(TOKEN|SECRET)"  # a variable, but not EOS_TOKEN
)
_SIGNATURE = r"[?&]([\w-]*sig(nature)?|[\w-]*token|api[_-]?key)="
# A password, a token in place of an HTTP user, or a signature.
_SECRET_URL = re.compile(
    r"(\w+::)*(\w+://[^/@\s:]*:\D[^@\s]*@|\w+://[^/@\s:]*:[^/@\s]*@|https?://[^/@\s]*@)"
    rf"|\w+://\S*{_SIGNATURE}",
    re.IGNORECASE,
)
# Code may put a URL together from pieces, and a {field} holds no secret.
_SECRET_PIECE = re.compile(
    rf"(?i)://[^/\s:]*:[^/\s{{]+@|https?://[^/\s{{]+@|{_SIGNATURE}(?!{{)|\bhf_[a-z0-9]{{30}}"
)
# The Hub's tokens, and the keys of OpenAI and of those that follow it.
_SECRET_VALUE = re.compile(r"(?<![\w/-])(hf_[A-Za-z0-9]{34}|sk-(\w+-){0,3}[A-Za-z0-9]{32})")
# A variable set to fixed text, and not read from a file or another variable.
_SHELL_LITERAL = re.compile(r"""\b(\w+)=(?=["']?[\w/+])""")
_SHELL_URL = re.compile(r"\b\w+://[^\s$]*")
_COMMAND_LINES = ("setup", "container_options", "export")
# A task's own file is not copied into a run, and results name its data without credentials.
_MAY_BE_SIGNED = ("dataset", "few_shots_dataset")
# A task may well ask a model about a made-up key.
_FOR_THE_MODEL = ("prompt", "instruction", "system_prompt", "gold", "choices", "model_args")


def refuse_secret(key: str, value: object) -> None:
    if _SECRET_KEY.fullmatch(key) or (isinstance(value, str) and _holds_secret(key, value)):
        message = (
            f"{key!r} holds a secret, which would be saved with the results. "
            "Put it in an environment variable, such as HF_TOKEN."
        )
        raise InputError(located(key, message))
    if key in _COMMAND_LINES and isinstance(value, str):
        for variable in _SHELL_LITERAL.findall(value):
            refuse_secret(variable, None)
    if isinstance(value, dict):
        if "value" in value and isinstance(value.get("name"), str):  # a container's variable
            refuse_secret(value["name"], value["value"])
        for inner_key, inner_value in value.items():
            refuse_secret(inner_key if isinstance(inner_key, str) else "", inner_value)
    for item in value if isinstance(value, list) else ():
        refuse_secret(key, item)


def shows_secret(text: str) -> bool:
    """Anywhere in a file's text."""
    return bool(_SECRET_VALUE.search(text) or _SECRET_PIECE.search(text))


def _holds_secret(key: str, value: str) -> bool:
    if key in _MAY_BE_SIGNED:
        return False
    urls = _SHELL_URL.findall(value) if key in _COMMAND_LINES else [value]
    is_key = key not in _FOR_THE_MODEL and _SECRET_VALUE.search(value)
    return bool(is_key) or any(map(_SECRET_URL.match, urls))
