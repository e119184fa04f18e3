"""Where scores are exported to, as `--to` and the manifest's `exports` spell it."""

import os
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from lighteval_batch.config.parsing.text import Text, absolute, base_of, is_url, located
from lighteval_batch.config.policy.secrets import refuse_secret
from lighteval_batch.errors import InputError

TABLES = "csv", "parquet"
SERVICES = "mlflow", "wandb"


class Target(NamedTuple):
    kind: str
    place: str  # a file, a folder, an experiment or a project

    @classmethod
    def parse(cls, text: str) -> "Target":
        kind, _, place = text.partition(":")
        for part in text, place:
            refuse_secret("exports", part)
        if kind in SERVICES:
            if is_url(text):
                message = (
                    f"After '{kind}:' comes a name. The server's address comes from "
                    f"{'MLFLOW_TRACKING_URI' if kind == 'mlflow' else 'WANDB_BASE_URL'}."
                )
                raise InputError(located(text, message))
            return cls(kind, place)
        if kind == "tensorboard" and place:
            return cls(kind, absolute(Text.at(place, "", base_of(text))))
        if text.lower().endswith(tuple(f".{table}" for table in TABLES)):
            return cls(text.lower().rpartition(".")[2], absolute(text))
        message = (
            f"Unknown export target {text!r}. Use FILE.csv, FILE.parquet, tensorboard:FOLDER, "
            "mlflow[:EXPERIMENT] or wandb[:PROJECT]."
        )
        raise InputError(located(text, message))

    def __str__(self) -> str:
        return self.place if self.kind in TABLES else ":".join(filter(None, self))


def switched_on(output_dir: str | os.PathLike[str], *, tensorboard: bool, wandb: bool) -> list[str]:
    """The targets that lighteval's two switches stand for."""
    folder = absolute(os.fspath(output_dir))
    targets = {f"tensorboard:{folder.rstrip('/')}/tensorboard": tensorboard, "wandb": wandb}
    return [target for target, is_on in targets.items() if is_on]


def _resolved(value: Any) -> Any:
    return str(Target.parse(value)) if isinstance(value, str) else value


TargetText = Annotated[str, BeforeValidator(_resolved)]
