"""Telling an outage from a refusal, and saying what to do about it."""

import os
import re

import grpc
from grpc import StatusCode

from lrpilot.core.errors import DataLossError, LrpilotError, UnavailableError, from_status
from lrpilot.v1.addresses import is_loopback, split_address

ADVICE = "check the address and TLS settings, and that the service is up"
SERVICES_OWN_FAULT = "the service failed"  # Any other INTERNAL is the transport's, as a reset is.
TLS_FAULTS = re.compile(r"SSL_ERROR_SSL|verification.*failed|not in peer certificate", re.I)
# In the order in which gRPC reads them.
PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
BYPASS_VARIABLES = ("no_grpc_proxy", "no_proxy")


class LateError(UnavailableError):
    """No answer came in time, though the connection may be sound."""


class HandshakeError(UnavailableError):
    """Something answered, but TLS refused it. At the start of a run that is a refusal."""


def explain(error: Exception, target: str) -> LrpilotError:
    if not isinstance(error, grpc.RpcError):  # As when another thread has closed the channel.
        return unavailable(target, str(error))
    code, details = error.code(), error.details() or ""
    if code == StatusCode.OK:
        return unavailable(target, "the stream ended")
    if code == StatusCode.DEADLINE_EXCEEDED:
        return late(target)
    if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.UNKNOWN) or (
        code == StatusCode.INTERNAL and not details.startswith(SERVICES_OWN_FAULT)
    ):
        kind = HandshakeError if TLS_FAULTS.search(details) else UnavailableError
        return unavailable(target, _with_advice(details, target), kind)
    if code == StatusCode.UNIMPLEMENTED:
        details = f"the service at {target} lacks this call; upgrade it, or correct the address"
    return from_status(code.value[0], details)


def is_refusal(error: LrpilotError) -> bool:
    """Whether the caller must change something, as opposed to the service being unwell."""
    unwell = (UnavailableError.code, DataLossError.code, LrpilotError.code)
    return error.code not in unwell or isinstance(error, HandshakeError)


def late(target: str) -> UnavailableError:
    return unavailable(target, f"no answer in time; {_proxy_advice(target) or ADVICE}", LateError)


def unavailable(
    target: str, cause: str, kind: type[UnavailableError] = UnavailableError
) -> UnavailableError:
    return kind(f"the lrpilot service at {target} is unavailable: {cause}")


def _with_advice(details: str, target: str) -> str:
    if not details.startswith(("failed to connect", "DNS resolution", "errors resolving")):
        return details
    cause = details.rpartition("last error: ")[2][:200]
    if (
        target not in details
        and not TLS_FAULTS.search(details)
        and (advice := _proxy_advice(target))
    ):
        return f"{cause}; {advice}"
    if "Connection refused" in details:
        return "connection refused; start `lrpilot serve`, or correct the address"
    return f"{cause}; {ADVICE}"


def _proxy_advice(target: str) -> str:
    """Empty if no proxy is set, or if the target plainly bypasses it."""
    variable = next((name for name in PROXY_VARIABLES if os.environ.get(name)), None)
    bypass = next((name for name in BYPASS_VARIABLES if os.environ.get(name)), "no_proxy")
    host, _ = split_address(target)
    listed = [entry.strip().lower() for entry in os.environ.get(bypass, "").split(",")]
    if not variable or is_loopback(target):
        return ""
    if any(host == entry or (entry[:1] == "." and host.endswith(entry)) for entry in listed):
        return ""
    proxy = os.environ[variable].rpartition("@")[2]  # Without its password.
    return f"{variable} names the proxy {proxy}, so check that, or add {host} to {bypass}"
