"""How the run's one rate becomes a rate for each of an optimizer's parameter groups."""

import msgspec


class Ratio(msgspec.Struct):
    """A group's lr was `lr` when the run's rate was `rate`, and keeps that ratio."""

    lr: float
    rate: float
    written: float  # If the group holds another lr, someone else has set it.
    disturbed: bool = False

    def lr_at(self, rate: float) -> float:
        return rate if self.lr == self.rate else self.lr * (rate / self.rate)


class Groups(msgspec.Struct):
    """Every method's `lrs` are the rates that the groups hold now."""

    rate: float
    start_rate: float
    start_lrs: list[float]
    ratios: list[Ratio] = msgspec.field(default_factory=list, name="ties")  # As version 1 has it.

    def begin(self, lrs: list[float]) -> None:
        self.ratios = [Ratio(lr, self.start_rate, lr) for lr in lrs]

    def wanted(self, lrs: list[float]) -> list[float]:
        return [ratio.lr_at(self.rate) for ratio in self._current_ratios(lrs)]

    def undisturbed(self, lrs: list[float]) -> list[float]:
        """The rates if nobody else had ever changed them."""
        starts = self.start_lrs + lrs[len(self.start_lrs) :]
        return [Ratio(lr, self.start_rate, lr).lr_at(self.rate) for lr in starts[: len(lrs)]]

    def move_to(self, rate: float, lrs: list[float]) -> None:
        self.ratios, self.rate = self._current_ratios(lrs), rate
        self.start_lrs += lrs[len(self.start_lrs) :]
        # An lr set outright, as by LambdaLR, has undone our factor: a rise on top would overshoot.
        for ratio, lr, alone in zip(self.ratios, lrs, self.undisturbed(lrs), strict=True):
            ratio.disturbed = ratio.disturbed and ratio.lr_at(rate) > max(lr, alone)
            if ratio.disturbed:
                ratio.lr, ratio.rate = max(lr, alone), rate

    def watch(self, rate: float, lrs: list[float]) -> None:
        """In place of `move_to`, if the trainer's own schedule is all that moves the rates."""
        self.rate = rate
        self.start_lrs += lrs[len(self.start_lrs) :]
        self.begin(self.start_lrs[: len(lrs)])

    def note_written(self, lrs: list[float]) -> None:
        for ratio, lr in zip(self.ratios, lrs, strict=True):
            ratio.written = lr

    def _current_ratios(self, lrs: list[float]) -> list[Ratio]:
        """Fresh ones for groups that are new, or whose rate someone else has changed."""
        known = len(self.ratios)
        return [
            self.ratios[index]
            if index < known and self.ratios[index].written == lr
            else Ratio(lr, self.rate, lr, disturbed=True)
            for index, lr in enumerate(lrs)
        ]
