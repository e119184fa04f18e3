"""Generation settings, which a task entry, a model config and a task can each set."""

from typing import Annotated, Any, override

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lighteval_batch.config.fields import Config, OneOrMany
from lighteval_batch.config.ignored_keys import (
    IgnoredInGeneration,
)

MAX_SAMPLES_PER_PROMPT = 4096
MAX_THINKING_TOKENS = 32_768
Stops = Annotated[list[Annotated[str, Field(min_length=1)]] | None, OneOrMany]


class Sampling(Config):
    max_new_tokens: PositiveInt | None = None
    """The most tokens to generate, a thought's included. Default: the task's for the answer, else
    the rest of the window."""
    max_thinking_tokens: PositiveInt | None = None
    """The most tokens of a thought. Default beside a task's own budget: what the window leaves, at
    most 32,768."""
    min_new_tokens: NonNegativeInt | None = None
    """The end-of-sequence token is not generated before this many tokens."""
    temperature: NonNegativeFloat | None = None
    """0 is greedy. Default: the task's, else 0."""
    top_k: Annotated[int, Field(ge=-1)] | None = None
    """Sample from this many likeliest tokens. 0 and -1 turn it off."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Sample from the likeliest tokens that have this much probability together."""
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    """Drop tokens below this share of the likeliest one's probability."""
    repetition_penalty: PositiveFloat | None = None
    """Divides the logits of tokens in the prompt or the generation."""
    frequency_penalty: float | None = None
    """Subtracted from a token's logit for each time it was generated."""
    presence_penalty: float | None = None
    """Subtracted from the logit of a token that was generated."""
    seed: NonNegativeInt | None = None
    """Mixed with each prompt and its repeat number into that request's seed. Default: 0."""

    def chosen(self) -> dict[str, Any]:
        """Returns the settings that are set."""
        return self.model_dump(include=set(Sampling.model_fields), exclude_none=True)


class GenerationParameters(IgnoredInGeneration, Sampling):
    stop_tokens: Stops = None
    """Strings that end a generation. Default: the task's."""

    @override
    def chosen(self) -> dict[str, Any]:
        return super().chosen() | ({} if self.stop_tokens is None else {"stop": self.stop_tokens})


class TaskSampling(Sampling):
    stop: Stops = None
    """Strings that end a generation. They apply under a chat template too. Default: the task's."""
    num_samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES_PER_PROMPT)] | None = None
    """Answers to draw for each row. More than one needs a temperature above 0. Default: what the
    metrics need, else 1."""

    @override
    def chosen(self) -> dict[str, Any]:
        of_task = self.model_dump(include={"stop", "num_samples"}, exclude_none=True)
        return super().chosen() | of_task
