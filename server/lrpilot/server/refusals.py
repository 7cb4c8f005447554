"""The ways in which the service says no. Each carries its gRPC status code."""


class RefusedError(Exception):
    """A request that was not carried out, and changed nothing."""

    code = 13  # INTERNAL


class InvalidError(RefusedError):
    code = 3  # INVALID_ARGUMENT


class NotFoundError(RefusedError):
    code = 5  # NOT_FOUND


class AlreadyExistsError(RefusedError):
    code = 6  # ALREADY_EXISTS


class LimitError(RefusedError):
    code = 8  # RESOURCE_EXHAUSTED


class PreconditionError(RefusedError):
    code = 9  # FAILED_PRECONDITION


class BehindError(RefusedError):
    """The store lacks steps that the client has taken; the client should reopen the run."""

    code = 11  # OUT_OF_RANGE


class UnavailableError(RefusedError):
    """The same request may succeed later."""

    code = 14  # UNAVAILABLE


class UnauthenticatedError(RefusedError):
    code = 16  # UNAUTHENTICATED
