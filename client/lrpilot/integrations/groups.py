"""How the run's one rate becomes a rate for each of an optimizer's parameter groups."""

import msgspec


class Tie(msgspec.Struct):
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
    ties: list[Tie] = []

    def begin(self, lrs: list[float]) -> None:
        self.ties = [Tie(lr, self.start_rate, lr) for lr in lrs]

    def wanted(self, lrs: list[float]) -> list[float]:
        return [tie.lr_at(self.rate) for tie in self._current_ties(lrs)]

    def undisturbed(self, lrs: list[float]) -> list[float]:
        """The rates if nobody else had ever changed them."""
        starts = self.start_lrs + lrs[len(self.start_lrs) :]
        return [Tie(lr, self.start_rate, lr).lr_at(self.rate) for lr in starts[: len(lrs)]]

    def move_to(self, rate: float, lrs: list[float]) -> None:
        self.ties, self.rate = self._current_ties(lrs), rate
        self.start_lrs += lrs[len(self.start_lrs) :]
        # An lr set outright, as by LambdaLR, has undone our factor: a rise on top would overshoot.
        for tie, lr, alone in zip(self.ties, lrs, self.undisturbed(lrs), strict=True):
            tie.disturbed = tie.disturbed and tie.lr_at(rate) > max(lr, alone)
            if tie.disturbed:
                tie.lr, tie.rate = max(lr, alone), rate

    def note_written(self, lrs: list[float]) -> None:
        for tie, lr in zip(self.ties, lrs, strict=True):
            tie.written = lr

    def _current_ties(self, lrs: list[float]) -> list[Tie]:
        """Fresh ones for groups that are new, or whose rate someone else has changed."""
        known = len(self.ties)
        return [
            self.ties[index]
            if index < known and self.ties[index].written == lr
            else Tie(lr, self.rate, lr, disturbed=True)
            for index, lr in enumerate(lrs)
        ]
