"""The base of every config model, and field types that several of them share."""

import os
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from lighteval_batch.config.parsing.text import absolute, located, with_json_types
from lighteval_batch.config.policy.secrets import refuse_secrets
from lighteval_batch.errors import InputError, suggestion

ALREADY_RESOLVED = "already resolved"  # the context in which stored settings are validated


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _resolved(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return absolute(value) if isinstance(value, str) else value


Location = Annotated[str, BeforeValidator(_resolved)]
Passthrough = Annotated[dict[str, Any], BeforeValidator(with_json_types)]
OneOrMany = BeforeValidator(_listed, json_schema_input_type=str | list[str] | None)


class Config(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        protected_namespaces=(),
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        valid = {field.alias or name for name, field in cls.model_fields.items()}
        for field in cls.model_fields.values():
            spellings = getattr(field.validation_alias, "choices", ())
            valid.update(spellings)
            if len(both := [key for key in data if key in spellings]) > 1:
                message = f"{both[0]!r} and {both[1]!r} mean the same. Use only {both[0]!r}."
                raise InputError(located(both[1], message))
        if info.context != ALREADY_RESOLVED:  # a stored run opens, whatever it holds
            refuse_secrets(data)
        for key in data:
            if key not in valid:
                cls._check_other_key(key, valid)
        # A key with nothing after it is the same as no key.
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def _check_other_key(cls, key: str, valid: set[str]) -> None:
        raise InputError(located(key, f"Unknown key {key!r}. {suggestion(key, valid)}"))

    @classmethod
    def parse(cls, data: Any, name: str) -> Self:
        """Validate what the user typed in `name`, with errors in their terms."""
        if not isinstance(data, dict):
            raise InputError(f"{name} must be a mapping of keys to values.")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems = [_explain(dict(problem), name) for problem in error.errors()[:5]]
            raise InputError("\n".join(problems)) from None


def _explain(problem: dict[str, Any], name: str) -> str:
    key, value = ".".join(map(str, problem["loc"])), problem["input"]
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] == "missing":
        message = "This key is required"
    elif problem["type"] == "model_type":
        message = "Expected a mapping of keys to values"
    elif isinstance(value, str) and problem["type"] != "value_error":
        message += f", not {value[:60]!r}"
    message = f"{key}: {message}." if key else f"{message}."
    with_place = located(value, message)
    return with_place if with_place != message else f"{name}: {message}"
