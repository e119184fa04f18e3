"""What a GPU-hour and an endpoint's tokens cost."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from lighteval_batch.config.fields import Config


def _no_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("A price is a number")
    return value


Price = Annotated[float, Field(ge=0, le=10**12), BeforeValidator(_no_switch)]


class ModelPrices(Config):
    gpu_hour: Price | None = None
    """One GPU for one hour."""
    prompt_tokens: Price | None = None
    """A million prompt tokens at an endpoint."""
    generated_tokens: Price | None = None
    """A million generated tokens at an endpoint, thoughts included."""

    def of_gpus(self, hours: float) -> float | None:
        return None if self.gpu_hour is None else hours * self.gpu_hour

    def of_tokens(self, prompt: int | None, generated: int | None) -> float | None:
        """Returns what tokens cost, or None if a count or a price that it takes is unknown."""
        if self.prompt_tokens is None and self.generated_tokens is None:
            return None
        total = 0.0
        for count, price in (prompt, self.prompt_tokens), (generated, self.generated_tokens):
            if count == 0 or price == 0:
                continue
            if count is None or price is None:
                return None
            total += count * price / 1e6
        return total


class Prices(ModelPrices):
    currency: Annotated[str, Field(pattern=r"^\S{1,8}$")] = "USD"
    """Only a label: nothing is converted."""
    judge: ModelPrices | None = None
    """The judge's own. Its `gpu_hour` is the one above unless it gives one."""

    @property
    def of_judge(self) -> ModelPrices:
        own = self.judge.model_dump(exclude_none=True) if self.judge else {}
        return ModelPrices.model_validate({"gpu_hour": self.gpu_hour} | own)
