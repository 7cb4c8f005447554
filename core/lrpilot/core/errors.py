"""The one family of errors. Each kind travels between service and client as its gRPC status."""


class LrpilotError(Exception):
    """The base of every error. A request that fails with one has changed nothing."""

    code = 13  # INTERNAL


class InvalidInputError(LrpilotError, ValueError):
    """An argument or observation was refused. The run is unchanged."""

    code = 3  # INVALID_ARGUMENT


class ShapeChangeError(InvalidInputError):
    """The parameters are shaped unlike the last ones; see `Run.forget_params`."""


class CheckpointError(InvalidInputError):
    """A state is damaged, or comes from a newer lrpilot."""


class UnavailableError(LrpilotError, ConnectionError):
    """The service did not answer in time, or cannot use its store. Trying again is safe."""

    code = 14  # UNAVAILABLE


class ServiceError(LrpilotError):
    """A call was refused for another reason. `code` is the gRPC status code."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class NotFoundError(ServiceError):
    code = 5  # NOT_FOUND


class AlreadyExistsError(ServiceError):
    code = 6  # ALREADY_EXISTS


class LimitError(ServiceError):
    code = 8  # RESOURCE_EXHAUSTED


class PreconditionError(ServiceError):
    code = 9  # FAILED_PRECONDITION


class PinChangedError(ServiceError):
    """The client was about to decide a step, and has not heard of the run's pin."""

    code = 10  # ABORTED


class BehindError(ServiceError):
    """The store lacks steps that the client has taken; the client should reopen the run."""

    code = 11  # OUT_OF_RANGE


class DataLossError(ServiceError):
    """What the store holds of a run is damaged; reopening the run repairs it."""

    code = 15  # DATA_LOSS


class UnauthenticatedError(ServiceError):
    code = 16  # UNAUTHENTICATED


class BatchError(LrpilotError):
    """Some runs of a `step_many` call failed; `errors` has them by index. The others stepped."""

    def __init__(self, errors: dict[int, LrpilotError]) -> None:
        super().__init__(errors)
        self.errors = errors

    def __str__(self) -> str:
        index = min(self.errors)
        others = f" (and {len(self.errors) - 1} more)" if len(self.errors) > 1 else ""
        return f"run {index} of the batch{others}: {self.errors[index]}"


_KINDS: list[type[LrpilotError]] = [InvalidInputError, UnavailableError, ServiceError]
BY_STATUS = {kind.code: kind for kind in _KINDS + ServiceError.__subclasses__()}


def from_status(code: int, message: str) -> LrpilotError:
    return BY_STATUS[code](message) if code in BY_STATUS else ServiceError(message, code)
