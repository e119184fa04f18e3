"""The one table that every benchmark adds rows to."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    section: str  # such as "Growth"
    name: str
    value: float
    unit: str  # "×", "%", "s", "GB", or a word
    goal: float | None = None
    lower_is_better: bool = False
    beside: str = ""  # what else was measured with it

    @property
    def margin(self) -> float:
        """1 at the goal, and 2 where it is twice as good."""
        assert self.goal
        return self.goal / max(self.value, 1e-9) if self.lower_is_better else self.value / self.goal

    @property
    def is_met(self) -> bool:
        return self.margin >= 1

    @property
    def result(self) -> str:
        return self._with_unit(self.value)

    @property
    def target(self) -> str:
        sign = "≤" if self.lower_is_better else "≥"
        return f"{sign} {self._with_unit(self.goal)}" if self.goal else ""

    def markdown(self) -> str:
        cells = self.section, self.name, self.result, self.beside
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    def _with_unit(self, value: float) -> str:
        number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return number + ("" if self.unit in ("×", "%") else " ") + self.unit


def markdown(rows: Iterable[Row]) -> str:
    header = "| Part | Measure | Result | Beside it |\n|---|---|---|---|"
    return "\n".join([header, *(row.markdown() for row in rows)]) + "\n"
