"""Finds secrets in settings. A manifest is copied into runs, jobs and results, so it holds none."""

import os
import re
from functools import lru_cache

from lighteval_batch.config.parsing.text import located
from lighteval_batch.errors import InputError

_SECRET_KEY = re.compile(
    r"(?i:(.*(hf|hub|api|auth|access|bearer|sas|session|refresh|private)[_-]?)?token"
    r"|(.*-)?authorization|.*(api[_-]?key|password|client[_-]?secret)"
    r"|.*(secret|secret_access|account|storage)_key)"
    r"|[A-Z0-9_]+_(?<!OS_)(?<!PAD_)(?<!IMPLICIT_)(TOKEN|SECRET)"  # a variable, but not EOS_TOKEN
)
# These also name paths and switches, so the value decides.
_LIKELY_KEY = re.compile(
    r"(?i)(.*[_-])?(secret|pass(wd|phrase)?|pwd?|pat|cred(s|entials?)|auth|cookie|dsn"
    r"|connection[_-]?string)"
    r"|(?!.*(cache|public|gpg|sort|partition|topology|idempotency|answer|metric)).+[_-]key"
)
_CREDENTIAL = re.compile(r"(?![/~.$]|\w+://)(?=.*\d|.{20})(?!.*\.(json|pem|key|txt)$)\S{6,}")
_SIGNATURE = r"[?&]([\w-]*(sig(nature)?|token|secret|password)|(api|access)?[_-]?key)="
# A password, a token in place of an HTTP user, or a signature.
_SECRET_URL = re.compile(
    r"(\w+::)*([\w+]+://[^/@\s:]*:\D[^@\s]*@|[\w+]+://[^/@\s:]*:[^/@\s]*@|https?://[^/@\s]*@)"
    rf"|\w+://\S*{_SIGNATURE}",
    re.IGNORECASE,
)
# Code may put a URL together from pieces, and a {field} holds no secret.
_SECRET_PIECE = re.compile(
    rf"(?i)://[^/\s:]*:[^/\s{{]+@|https?://[^/\s{{]+@|{_SIGNATURE}(?!{{)|\bhf_[a-z0-9]{{30}}"
)
# The keys that services mark with a prefix, JSON web tokens, headers and private keys.
_SECRET_VALUE = re.compile(
    r"(?<![\w/-])((hf|gh[pousr]|gsk|r8)_[A-Za-z0-9]{34}|sk-(\w+-){0,3}[A-Za-z0-9]{32}"
    r"|(sk-(proj|ant|svcacct)-|github_pat_|glpat-|nvapi-|xai-|xox[abp]-|wandb_v1_|AIza)"
    r"(?=[\w-]{0,99}[A-Z])[\w-]{20}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.eyJ"
    r"|(Bearer|Basic) (?=[\w.+/-]{0,99}\d)[\w.+/-]{12})|PRIVATE KEY-----|AccountKey=[\w+/]"
)
# No word, hash or path: letters of both cases, and digits in several places.
_RANDOM = re.compile(
    r"(?<![\w/.+])(?=\w*[a-z])(?=\w*[A-Z])(?=(?:[A-Za-z]*+\d++){3})[A-Za-z0-9]{24,}+(?![\w/.])"
)
# A variable or option with fixed text, which is not read from a file or another variable.
_SHELL_LITERAL = re.compile(
    r"""(?:(?<![\w-])-{0,2}(?=\w)([\w-]++)=|(?<!\S)--([\w-]++) +|\bset (\w++) +)"""
    r"""(?=["']?([\w/+][^\s"',;]*))"""
)
_SHELL_LOGIN = re.compile(
    r"""\bwandb login (--\S+ )*["']?\w|\blogin\b[^|;&]* -p +["']?\w"""
    r"""|\bcurl\b[^|;&]* (-u|--user) +["']?[^\s:]+:\w"""
)
_SHELL_URL = re.compile(r"\b\w+://[^\s$]*")
# In Python, YAML or a .env file: a name and its text, such as os.environ["NAME"] = "text".
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]++)["'\]]*+ *+[:=] *+(?:["']([^\s"'{}]++)["']|([\w+/=-]++)$)""",
    re.MULTILINE,
)
_COMMAND_LINES = ("setup", "container_options", "export")
_VARIABLES = (*_COMMAND_LINES, "env")
# A task's own file is not copied into a run, and results name its data without credentials.
_MAY_BE_SIGNED = ("dataset", "few_shots_dataset")
# A task may well ask a model about a made-up key.
_FOR_THE_MODEL = ("prompt", "instruction", "system_prompt", "gold", "choices", "model_args")


def refuse_secrets(settings: dict[str, object]) -> None:
    """Raises InputError, without the value, if any setting holds a secret, at any depth."""
    known = _secrets_of_environment()
    for key, value in settings.items():
        _refuse(key, value, known, is_variable=False)


def refuse_secret(key: str, value: object) -> None:
    refuse_secrets({key: value})


def shows_secret(text: str, *, is_data: bool = False) -> bool:
    """Tells whether a file's text holds a secret.

    Data may be about made-up secrets, so there only the real ones of this environment count.
    """
    if any(secret in text for secret in _secrets_of_environment()):
        return True
    if is_data:
        return False
    return bool(_SECRET_VALUE.search(text) or _SECRET_PIECE.search(text)) or any(
        _is_credential(name, quoted or bare) for name, quoted, bare in _ASSIGNMENT.findall(text)
    )


def _refuse(key: str, value: object, known: list[str], *, is_variable: bool) -> None:
    is_variable = is_variable or key in _VARIABLES
    if _SECRET_KEY.fullmatch(key) or (
        isinstance(value, str) and _holds_secret(key, value, known, is_variable=is_variable)
    ):
        message = (
            f"{key!r} holds a secret, which would be saved with the results. "
            "Put it in an environment variable, such as HF_TOKEN."
        )
        raise InputError(located(key, message))
    inner: list[tuple[object, object]] = []
    if key in _COMMAND_LINES and isinstance(value, str):
        inner = [("".join(names), text) for *names, text in _SHELL_LITERAL.findall(value)]
        inner = [(name, text) for name, text in inner if name not in _COMMAND_LINES]
    elif isinstance(value, dict):
        is_named = "value" in value and isinstance(value.get("name"), str)  # a container's variable
        inner = [*([(value["name"], value["value"])] if is_named else []), *value.items()]
    elif isinstance(value, list):
        inner = [(key, item) for item in value]
    for name, item in inner:
        _refuse(name if isinstance(name, str) else "", item, known, is_variable=is_variable)


def _holds_secret(key: str, value: str, known: list[str], *, is_variable: bool) -> bool:
    if key in _MAY_BE_SIGNED:
        return False
    is_command = key in _COMMAND_LINES
    return bool(
        any(secret in value for secret in known)
        or _is_credential(key, value)
        or (key not in _FOR_THE_MODEL and _SECRET_VALUE.search(value))
        or any(map(_SECRET_URL.match, _SHELL_URL.findall(value) if is_command else [value]))
        or (is_command and _SHELL_LOGIN.search(value))
        or (is_variable and _RANDOM.search(value))
    )


def _is_credential(name: str, value: str) -> bool:
    return _is_suspect(name) and bool(_CREDENTIAL.fullmatch(value))


@lru_cache(1024)
def _is_suspect(name: str) -> bool:
    return bool(_SECRET_KEY.fullmatch(name) or _LIKELY_KEY.fullmatch(name))


def _secrets_of_environment() -> list[str]:
    """Lists the secrets among the environment's variables.

    A shell or a CI job may have put one in place of a `$NAME`. Short values are no secrets.
    """
    values = ((name, os.environ[name].strip()) for name in os.environ if _is_suspect(name))
    return [value for name, value in values if len(value) >= 12 and _is_credential(name, value)]
