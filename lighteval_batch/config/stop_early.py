"""The `stop_early` of a manifest: the question at whose answer a run may end."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from lighteval_batch.config.fields import Config

Goal = Literal["precision", "gate", "best"]


class StopEarly(Config):
    goal: Goal
    """`precision`: the score to within `margin`. `gate`: its verdict against `baseline`. `best`:
    the model that has the best, or one within `margin` of it."""
    score: Annotated[str, Field(min_length=1)]
    """A task, a group or `suite:NAME`. Tasks outside it run whole."""
    metric: Annotated[str, Field(min_length=1)] | None = None
    """Of a task or group that has several."""
    margin: NonNegativeFloat = 0
    """In the metric's own units, so 0.02 is two points. `precision` needs one."""
    confidence: Annotated[float, Field(ge=0.5, le=0.9999)] = 0.95
    """How often the answer is the full run's, at least."""
    seed: NonNegativeInt = 0
    """Of the order in which samples are taken."""

    @model_validator(mode="after")
    def _check_margin(self) -> Self:
        if self.goal == "precision" and not self.margin:
            raise ValueError("The goal precision needs a margin, such as 0.02 for two points")
        if self.goal == "gate" and self.margin:
            raise ValueError("The goal gate has no margin. Set baseline.tolerance")
        return self
