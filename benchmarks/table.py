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
    def is_met(self) -> bool:
        assert self.goal is not None
        return self.value <= self.goal if self.lower_is_better else self.value >= self.goal

    def markdown(self) -> str:
        goal = ""
        if self.goal is not None:
            goal = f"{'≤' if self.lower_is_better else '≥'} {self._with_unit(self.goal)}"
            goal += "" if self.is_met else ", **missed**"
        cells = self.section, self.name, self._with_unit(self.value), goal, self.beside
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    def _with_unit(self, value: float) -> str:
        number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return number + ("" if self.unit in ("×", "%") else " ") + self.unit


def markdown(rows: Iterable[Row]) -> str:
    header = "| Part | Measure | Result | Goal | Beside it |\n|---|---|---|---|---|"
    return "\n".join([header, *(row.markdown() for row in rows)]) + "\n"
