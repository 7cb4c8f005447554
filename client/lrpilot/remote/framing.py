"""A StepSize request from observations that are bytes already, without parsing them again."""

import functools
from collections.abc import Iterable

from google.protobuf.wrappers_pb2 import BytesValue

from lrpilot.v1 import service_pb2 as pb

MESSAGE_BYTES = 512 * 1024  # Steps are split at this size, as nginx by default refuses 1 MB.


def step_request(observations: Iterable[bytes], timing: "pb.Timing | None" = None) -> bytes:
    request = b"".join([_header(len(observation)) + observation for observation in observations])
    return request + pb.StepSizeRequest(timing=timing).SerializeToString() if timing else request


@functools.lru_cache(maxsize=1024)
def _header(size: int) -> bytes:
    """The tag and length of field 1, which are the same for bytes as for a message."""
    return BytesValue(value=bytes(size)).SerializeToString()[:-size]
