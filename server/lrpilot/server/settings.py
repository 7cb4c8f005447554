"""How an operator sets a server up, and which set-ups are refused."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from lrpilot.core.errors import InvalidInputError
from lrpilot.v1.addresses import check_token, is_loopback


@dataclass(frozen=True)
class Settings:
    listen: str
    metrics: str | None
    store: str = field(repr=False)
    policies: Path | None
    token: str | None = field(repr=False)
    allow_unauthenticated: bool
    tls_cert: Path | None
    tls_key: Path | None
    max_runs: int
    max_run_megabytes: int
    max_run_series: int
    idle_seconds: float

    def __post_init__(self) -> None:
        try:
            exposed = [a for a in (self.listen, self.metrics) if a and not is_loopback(a)]
            check_token(self.token)
        except ValueError as error:
            raise InvalidInputError(str(error)) from None
        if exposed and not self.token and not self.allow_unauthenticated:
            raise InvalidInputError(
                f"{exposed[0]} is beyond loopback and there is no token; set LRPILOT_TOKEN,"
                " or pass --allow-unauthenticated on a network that you trust"
            )
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InvalidInputError("TLS needs both --tls-cert and --tls-key")
        if self.tls_cert:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                    self.tls_cert, self.tls_key, password=""
                )
            except ssl.SSLError:
                raise InvalidInputError(
                    "--tls-cert and --tls-key are not a PEM certificate and its unencrypted key"
                ) from None
