"""A service, and how a run bears with it. Importing this does not load gRPC."""

from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:
    from lrpilot.remote.connection import Action, Connection

T = TypeVar("T")
OnOutage = Literal["continue", "wait", "raise"]
OPEN_TIMEOUT = 4.0  # The first call also dials, and may load a policy.


class Route(NamedTuple):
    """Runs on one route can share a message."""

    connection: "Connection"
    on_outage: OnOutage
    timeout: float

    @property
    def open_timeout(self) -> float:
        return max(self.timeout, OPEN_TIMEOUT)

    def insist(self, action: "Action[T]") -> T:
        self.connection.check_process()
        return self.connection.insist(action, self.timeout, forever=self.on_outage == "wait")
