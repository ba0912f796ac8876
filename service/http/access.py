"""Who may make a request: the two keys, and the names that the service answers to."""

import hmac
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic import SecretStr

from service.errors import ApiError
from service.settings import Settings, is_loopback

HEALTH_PATHS = ("/healthz", "/readyz")
READ_METHODS = ("GET", "HEAD")
# The pages' scripts and styles hold no data, and a browser sends no key for them.
_STATIC_FOLDERS = ("/page/", "/docs/")


def _encoded(key: SecretStr | None) -> bytes:
    return key.get_secret_value().encode() if key else b""


class Access:
    def __init__(self, settings: Settings) -> None:
        self._key, self._read_key = _encoded(settings.api_key), _encoded(settings.read_key)
        self._hosts = settings.allowed_hosts
        # Any site that a user opens can point its own name at 127.0.0.1 (DNS rebinding).
        self._checks_host = bool(self._hosts) or (not self._key and is_loopback(settings.host))
        self._knows = lru_cache(maxsize=16)(self._is_our_name)

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if path in HEALTH_PATHS:
            return
        if self._checks_host and not self._knows(headers.get(b"host", b"localhost")):
            raise ApiError(
                "unknown_host",
                "the service does not answer to this Host; list the name in --allowed-hosts",
            )
        if self._key:
            self._check_key(method in READ_METHODS, path, headers.get(b"authorization", b""))

    def _is_our_name(self, host: bytes) -> bool:
        try:
            name = (urlsplit("//" + host.decode("ascii")).hostname or "").removesuffix(".")
        except ValueError:
            return False
        return is_loopback(name) or name in self._hosts

    def _check_key(self, reading: bool, path: str, authorization: bytes) -> None:
        scheme, _, offered = authorization.partition(b" ")
        if scheme.lower() == b"bearer" and (offered := offered.strip()):
            if hmac.compare_digest(offered, self._key):
                return
            if hmac.compare_digest(offered, self._read_key):
                if reading:
                    return
                raise ApiError("read_only", "this key can only read; send the service's API key")
        if not (reading and path.startswith(_STATIC_FOLDERS)):
            raise ApiError("unauthorized", "send the service's key as Authorization: Bearer <key>")
