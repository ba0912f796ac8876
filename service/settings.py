"""Every setting: an option of `slotcast serve`, and `SLOTCAST_<NAME>` in the environment."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_state_path
from pydantic import DirectoryPath, Field, FilePath, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SLOTCAST_", env_ignore_empty=True, allow_inf_nan=False
    )

    host: str = Field("127.0.0.1", description="address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="port to listen on")
    api_key: SecretStr | None = Field(None, description="bearer key that requests must carry")
    read_key: SecretStr | None = Field(None, description="second key, which can only read")
    allowed_hosts: Annotated[frozenset[str], NoDecode] = Field(
        frozenset(), description="names to answer to besides loopback's, separated by commas"
    )
    no_auth: bool = Field(False, description="listen beyond loopback without a key")
    tls_cert: FilePath | None = Field(None, description="PEM certificate chain; turns on HTTPS")
    tls_key: FilePath | None = Field(None, description="PEM private key of the certificate")

    redis_url: SecretStr | None = Field(
        None, description="redis://, rediss:// or unix:// URL of a Redis or of any cluster node"
    )
    state_dir: Path = Field(
        default_factory=lambda: user_state_path("slotcast"),
        description="folder of the SQLite store, used when no Redis is named",
    )
    store_timeout_s: float = Field(0.2, gt=0, description="wait for the store before going on")
    model_dir: DirectoryPath | None = Field(
        None, description="folder written by `train`; other subjects keep their shipped models"
    )
    rach_model: Literal["default", "paper"] = Field(
        "default", description="shipped RACH model to serve; `paper` is the FLSP paper's network"
    )

    webhook_url: SecretStr | None = Field(None, description="http(s) URL that events are posted to")
    webhook_secret: SecretStr | None = Field(
        None, description="whsec_... secret that signs the posted events"
    )
    max_events: int = Field(100_000, ge=1, description="most events kept in the log")
    event_expiry_days: float = Field(30, gt=0, description="forget an event after this long")

    mqtt_url: SecretStr | None = Field(
        None, description="mqtt:// or mqtts:// URL of a ChirpStack or Things Stack broker"
    )
    mqtt_password: SecretStr | None = Field(None, description="password, if not in --mqtt-url")
    mqtt_ca: FilePath | None = Field(None, description="PEM certificates that the broker chains to")
    missed_frames: int = Field(
        2, ge=1, le=100, description="fewest missed uplinks that raise an alarm"
    )

    max_streams: int = Field(1_000_000, ge=1, description="most stored streams of each kind")
    cache_streams: int = Field(200_000, ge=1, description="most streams of each kind in memory")
    max_wait_s: float = Field(0.25, gt=0, description="shed a large request that waits longer")
    max_connections: int = Field(10_000, ge=1, description="most open connections")
    client_timeout_s: float = Field(10, gt=0, description="time a client has to send a request")
    device_expiry_days: float = Field(180, gt=0, description="forget a device after this long idle")
    cell_expiry_hours: float = Field(24, gt=0, description="forget a cell after this long idle")
    ta_expiry_days: float = Field(30, gt=0, description="forget TAs after this long idle")
    stale_after_s: float = Field(10, gt=0, description="silence after which a cell is `stale`")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="least severe level that is logged"
    )

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _host_names(cls, names: Any) -> Any:
        if not isinstance(names, str):
            return names
        listed = [name.strip().lower().removesuffix(".") for name in names.split(",")]
        if not all(re.fullmatch(r"[\w.-]+|\[[\da-f:]+\]", name) for name in listed):
            raise ValueError("list names alone, such as slotcast.example, with no scheme or port")
        return {name.strip("[]") for name in listed}

    @field_validator("api_key", "read_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        text = "-" if key is None else key.get_secret_value()
        if not text or not all("!" <= character <= "~" for character in text):
            raise ValueError("use printable ASCII, with no spaces or line breaks")
        return key

    @model_validator(mode="after")
    def _safe_to_listen(self) -> Self:
        if not (self.api_key or self.no_auth or is_loopback(self.host)):
            raise ValueError(
                f"refusing to listen on {self.host!r} without a key: "
                "set SLOTCAST_API_KEY, or pass --no-auth if the network is trusted"
            )
        if self.read_key and self.api_key in (None, self.read_key):
            raise ValueError("SLOTCAST_READ_KEY needs SLOTCAST_API_KEY, set to a different key")
        if self.tls_key and not self.tls_cert:
            raise ValueError("--tls-key needs --tls-cert")
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
