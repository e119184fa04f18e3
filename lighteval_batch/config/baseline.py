"""What a run is gated against."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from lighteval_batch.config.fields import Config, Location, OneOrMany
from lighteval_batch.config.suites import SuiteName


class ComparisonRules(Config):
    tolerance: NonNegativeFloat = 0
    """A drop of at most this much, in the metric's own units, passes."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    """Of the intervals. Without a true drop, the gate passes at least this often."""
    common_samples: bool = False
    """Pair the samples that both runs have, also where their prompts differ."""
    metrics: Annotated[list[str], OneOrMany] = []
    """Compare only these. Default: all that both runs have."""
    suites: Annotated[list[SuiteName], OneOrMany] = []
    """Compare only these suites, and any `metrics`. Default: every score."""

    @property
    def is_selective(self) -> bool:
        return bool(self.metrics or self.suites)


class Baseline(ComparisonRules):
    results: Location
    """A results file, or a folder with one model's results, of which the latest counts."""
    last: PositiveInt | None = None
    """Pool the last so many checkpoints of the training run in `results`."""
    seeds: bool = False
    """Pool the training runs in `results`, as seeds of one recipe. With this or `last`, a `*` in
    `results` stands for any text."""
    pooled: list[list[Location]] | None = None
    """The results files of each of those training runs. A plan sets it."""

    @property
    def is_pooled(self) -> bool:
        return bool(self.last or self.seeds)

    @property
    def output_dir(self) -> str:
        """The folder that holds the baseline's results and details, as far as its path tells."""
        fixed = re.sub(r"/[^/]*\*.*", "", self.results) if self.is_pooled else self.results
        return f"{fixed}/".rpartition("/results/")[0] or fixed


def _from_location(data: Any) -> Any:
    return {"results": data} if isinstance(data, str) else data


LocationOrMapping = BeforeValidator(_from_location, json_schema_input_type=str | Baseline)
