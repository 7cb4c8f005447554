"""The errors that the client raises."""

INVALID_ARGUMENT, NOT_FOUND, OUT_OF_RANGE, UNAVAILABLE = 3, 5, 11, 14


class LrpilotError(Exception):
    """The base of every error that the client raises."""


class InvalidInputError(LrpilotError, ValueError):
    """An argument or observation was refused. The run is unchanged."""


class ShapeChangeError(InvalidInputError):
    """The parameters are shaped unlike the last ones; see `Run.forget_params`."""


class CheckpointError(InvalidInputError):
    """A state is damaged, or comes from a newer lrpilot."""


class UnavailableError(LrpilotError, ConnectionError):
    """The service did not answer in time, or cannot use its store. Trying again is safe."""


class ServiceError(LrpilotError):
    """The service refused a call for another reason. `code` is the gRPC status code."""

    def __init__(self, message: str, code: int = 2) -> None:
        super().__init__(message)
        self.code = code


class BatchError(LrpilotError):
    """Some runs of a `step_many` call failed; `errors` has them by index. The others stepped."""

    def __init__(self, errors: dict[int, LrpilotError]) -> None:
        super().__init__(errors)
        self.errors = errors

    def __str__(self) -> str:
        index = min(self.errors)
        others = f" (and {len(self.errors) - 1} more)" if len(self.errors) > 1 else ""
        return f"run {index} of the batch{others}: {self.errors[index]}"


def from_status(code: int, message: str) -> LrpilotError:
    if code == INVALID_ARGUMENT:
        return InvalidInputError(message)
    if code == UNAVAILABLE:
        return UnavailableError(message)
    return ServiceError(message, code)
