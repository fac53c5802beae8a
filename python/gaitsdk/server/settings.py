"""The server's settings, validated before any socket or file is opened."""

import ipaddress
from dataclasses import dataclass, field

from gaitsdk.errors import InvalidArgument

MIB = 2**20
# A token that the user chooses must resist guessing once other machines can reach the server.
_MIN_EXPOSED_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class Tokens:
    """The bearer tokens: `full` allows everything, and `identify` only the routes that identify or verify."""

    full: str = field(repr=False)
    identify: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for token in self.get_values():
            if not (token and token.isascii() and token.isprintable()) or " " in token:
                raise InvalidArgument("A token must be printable ASCII characters without spaces.")
        if self.full == self.identify:
            raise InvalidArgument("The identify token must differ from the full token.")

    def get_values(self) -> list[str]:
        """Return the tokens that are set."""
        return [token for token in (self.full, self.identify) if token is not None]


@dataclass(frozen=True)
class ServerSettings:
    """The options of `gaitsdk serve`.

    Attributes:
        location: The gallery's path or `postgresql://` URL.
        host: The address to listen on.
        port: The TCP port, or 0 for any free one.
        workers: The number of processes, each with a copy of the gallery in memory.
        allowed_hosts: Further names that clients may use in `Host` and `Origin`.
        tls_certificate, tls_key: The paths of PEM files.
        behind_proxy: A proxy provides TLS, so `host` may be any address without a certificate.
        rate_limit: Requests a second, for each token and worker.
        max_body_bytes, max_video_bytes: The size limits of a JSON body and of an uploaded video.
        embedder, model, pose_model, target_fpir, keep_poses: As for `Gallery`. None means as stored.
        read_only: Refuse every change.
        log_level: The name of a `logging` level.

    Raises:
        InvalidArgument: `host` is not a loopback address, and neither TLS nor a proxy protects the tokens.
    """

    location: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int = 8080
    workers: int = 1
    allowed_hosts: tuple[str, ...] = ()
    tls_certificate: str | None = None
    tls_key: str | None = None
    behind_proxy: bool = False
    rate_limit: float = 1000.0
    max_body_bytes: int = 16 * MIB
    max_video_bytes: int = 256 * MIB
    embedder: str | None = None
    model: str | None = None
    pose_model: str | None = None
    target_fpir: float | None = None
    keep_poses: bool | None = None
    read_only: bool = False
    log_level: str = "info"

    def __post_init__(self) -> None:
        if self.tls_key and not self.tls_certificate:
            raise InvalidArgument("A TLS key needs its certificate.", parameter="tls_certificate")
        if not (self.is_loopback or self.tls_certificate or self.behind_proxy):
            raise InvalidArgument(
                f"{self.host!r} is not a loopback address, so tokens and biometric data would cross the "
                "network unencrypted.",
                parameter="behind_proxy",
                value=True,
                remedy="Configure a TLS certificate, or pass {} if a proxy provides TLS.",
            )

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can connect. No name but "localhost" is resolved."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def check_tokens(self, tokens: Tokens) -> None:
        """Raise InvalidArgument if other machines can reach the server and a token is short."""
        is_exposed = not self.is_loopback or self.behind_proxy or self.allowed_hosts
        if is_exposed and min(map(len, tokens.get_values())) < _MIN_EXPOSED_TOKEN_LENGTH:
            raise InvalidArgument(
                f"Other machines can reach this server, so a token needs {_MIN_EXPOSED_TOKEN_LENGTH} or more "
                "characters. Unset GAITSDK_TOKEN to have one generated."
            )
