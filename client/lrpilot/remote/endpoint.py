"""Where a service is, and how to prove oneself to it."""

import os
from dataclasses import dataclass, field

from lrpilot.core.errors import InvalidInputError
from lrpilot.v1.addresses import check_token, is_loopback

TLS_SCHEME = "grpcs://"


def _from_environment(name: str) -> str | None:
    return os.environ.get(f"LRPILOT_{name}") or None


@dataclass(frozen=True)
class Endpoint:
    """An address with its credentials, which default to the `LRPILOT_…` variables.

    TLS is on if the address starts with `grpcs://`, which trusts the usual public
    authorities, or if `tls_ca` names a PEM file of the certificates to trust.
    """

    address: str
    token: str | None = field(default_factory=lambda: _from_environment("TOKEN"), repr=False)
    tls_ca: str | os.PathLike[str] | None = field(
        default_factory=lambda: _from_environment("TLS_CA")
    )
    allow_plaintext_token: bool = field(
        default_factory=lambda: _from_environment("ALLOW_PLAINTEXT_TOKEN") in ("1", "true")
    )

    def __post_init__(self) -> None:
        try:
            check_token(self.token)
            local = is_loopback(self.target)
        except ValueError as error:
            raise InvalidInputError(str(error)) from None
        if self.token and not (local or self.uses_tls or self.allow_plaintext_token):
            raise InvalidInputError(
                f"refusing to send the token to {self.target} in clear text; use TLS"
                " (a grpcs:// address, or LRPILOT_TLS_CA) or set LRPILOT_ALLOW_PLAINTEXT_TOKEN=1"
            )

    @property
    def target(self) -> str:
        return self.address.strip().removeprefix(TLS_SCHEME)

    @property
    def uses_tls(self) -> bool:
        return self.address.strip().startswith(TLS_SCHEME) or self.tls_ca is not None


def find_endpoint(address: str | Endpoint | None) -> Endpoint | None:
    """The given address, or else LRPILOT_ADDRESS, or else None."""
    address = address or _from_environment("ADDRESS")
    if address is None or isinstance(address, Endpoint):
        return address
    return Endpoint(str(address))
