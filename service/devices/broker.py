"""Which MQTT broker to use, and how. No message here repeats the URL, which may hold a password."""

import hashlib
import re
import socket
import ssl
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlsplit

from models.errors import InputError, option
from service.settings import Settings

# ChirpStack's, and The Things Stack's. A broker that knows only one kind refuses the other.
TOPICS = (
    "application/+/device/+/event/up",
    "application/+/device/+/event/join",
    "v3/+/devices/+/up",
    "v3/+/devices/+/join",
)
_TOPIC_FILTER = re.compile(r"((\+|[^/+#]*)/)*(\+|#|[^/+#]*)")
_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None
    topics: tuple[str, ...]
    client_id: str  # the broker keeps what this client has yet to acknowledge

    @classmethod
    def of(cls, settings: Settings) -> Broker | None:
        if settings.mqtt_url is None:
            if settings.mqtt_password or settings.mqtt_ca:
                unused = option("mqtt_ca" if settings.mqtt_ca else "mqtt_password")
                raise InputError(f"{unused} needs {option('mqtt_url')}")
            return None
        try:
            url = urlsplit(settings.mqtt_url.get_secret_value(), allow_fragments=False)
            host, port = url.hostname, url.port or _PORTS[url.scheme]
            query = parse_qs(url.query.replace("+", "%2B"), strict_parsing=True)
            topics, [client_id] = query.pop("topic", TOPICS), query.pop("client_id", [""])
            if not host or url.scheme not in _PORTS or url.path.strip("/") or query:
                raise ValueError
            if not all(map(_TOPIC_FILTER.fullmatch, topics)):
                raise ValueError
            host.encode("idna")
        except ValueError, KeyError:
            raise InputError(
                f"{option('mqtt_url')} should be like mqtts://user@host:8883, with no query but "
                "topic=FILTER and client_id=NAME; give the password in SLOTCAST_MQTT_PASSWORD"
            ) from None
        password = unquote(url.password) if url.password else None
        if settings.mqtt_password:
            password = settings.mqtt_password.get_secret_value()
        if password and not url.username:
            raise InputError(f"a password needs a user in {option('mqtt_url')}: mqtts://user@host")
        username = unquote(url.username) if url.username else None
        tls = _tls(url.scheme, settings)
        return cls(host, port, username, password, tls, tuple(topics), client_id or _id(settings))


def _tls(scheme: str, settings: Settings) -> ssl.SSLContext | None:
    if scheme == "mqtt":
        if settings.mqtt_ca:
            raise InputError(f"{option('mqtt_ca')} needs an mqtts:// URL")
        return None
    try:
        return ssl.create_default_context(cafile=settings.mqtt_ca)
    except OSError:
        raise InputError(f"{option('mqtt_ca')} holds no PEM certificate that can be read") from None


def _id(settings: Settings) -> str:
    """The same after a restart, and different for each replica; 23 characters suit any broker."""
    replica = socket.gethostname(), settings.host, settings.port, str(settings.state_dir.resolve())
    return "slotcast" + hashlib.sha256(repr(replica).encode()).hexdigest()[:15]
