"""One line of a benchmark's result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    case: str
    value: float
    unit: str
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    def measured(self) -> str:
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"{number}{'' if self.unit.startswith('×') else ' '}{self.unit}"

    def verdict(self) -> str:
        if self.at_most is not None:
            return f"≤ {self.at_most:,}: {'met' if self.value <= self.at_most else 'MISSED'}"
        if self.at_least is not None:
            return f"≥ {self.at_least:,}: {'met' if self.value >= self.at_least else 'MISSED'}"
        return ""
