"""Takes uplinks from an MQTT broker, and acknowledges each once it is stored.

Every replica subscribes to everything. A history is a set, so the copies do no harm, and
nothing waits on a replica that is gone. Paho's thread connects, reconnects and reads.
"""

import asyncio
import logging
import queue
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode
from prometheus_client import Gauge
from pydantic_core import from_json

from models.devices.messages import formats
from models.devices.messages.heard import Heard
from service.devices.broker import Broker
from service.devices.service import DeviceService
from service.errors import ApiError
from service.runtime import Runtime
from service.state import clock

log = logging.getLogger(__name__)

_KEEPALIVE_S = 30
_RECONNECT_S = (1, 10)
_RETRY_S = 0.25
_MOST_WAITING = 20_000  # past this, the broker has to hold them
_AT_ONCE = 250
_LARGEST_BYTES = 256 * 1024
_WARN_EVERY_S = 60


def subscribe(runtime: Runtime) -> None:
    """Follow the broker that the settings name, if any, for as long as the service runs."""
    if broker := Broker.of(runtime.settings):
        runtime.in_background(Subscriber(broker, runtime).run)


class Delivery(NamedTuple):
    heard: list[Heard | None]
    mid: int
    qos: int
    connection: int  # `mid` means nothing on a later one


class Subscriber:
    def __init__(self, broker: Broker, runtime: Runtime) -> None:
        self._broker, self._link = broker, runtime.link
        self._devices = runtime.service(DeviceService)
        self._connected = Gauge(
            "slotcast_mqtt_connected",
            "1 while subscribed to the broker.",
            registry=runtime.registry,
        )
        self._waiting: queue.Queue[Delivery] = queue.Queue(_MOST_WAITING)
        self._arrived = asyncio.Event()
        self._connection = 0
        self._running = False
        self._warned_at: dict[str, float] = {}

    async def run(self) -> None:
        self._loop, self._running = asyncio.get_running_loop(), True
        client = self._new_client()
        client.loop_start()
        try:
            while True:
                self._arrived.clear()
                if self._waiting.empty():
                    await self._arrived.wait()
                count = min(self._waiting.qsize(), _AT_ONCE)
                batch = [self._waiting.get_nowait() for _ in range(count)]
                heard = [each for delivery in batch for each in delivery.heard]
                await self._store(heard, any(delivery.qos for delivery in batch))
                for delivery in batch:
                    if delivery.connection == self._connection:
                        client.ack(delivery.mid, delivery.qos)
        finally:
            self._running = False
            client.disconnect()

    async def _store(self, heard: list[Heard | None], durably: bool) -> None:
        """Returns once they are stored, or refused for good."""
        while True:
            try:
                receipt = await self._devices.update("mqtt", heard)
                errors = [refusal["error"] for refusal in receipt["refused"]]
                stored = receipt["durable"] or not durably
            except ApiError as error:
                errors, stored = [error.body], True
            if stored and all(error["status"] != 503 for error in errors):
                if errors:
                    self._warn("refused uplinks from MQTT", cause=errors[0]["message"])
                return
            await asyncio.sleep(_RETRY_S)
            while durably and not self._link.up:  # noqa: ASYNC110
                await asyncio.sleep(_RETRY_S)

    def _warn(self, message: str, **details: object) -> None:
        if time.monotonic() >= self._warned_at.get(message, -_WARN_EVERY_S) + _WARN_EVERY_S:
            self._warned_at[message] = time.monotonic()
            log.warning(message, extra={"broker": self._broker.host, **details})

    def _new_client(self) -> Client:
        broker = self._broker
        client = Client(
            CallbackAPIVersion.VERSION2, broker.client_id, clean_session=False, manual_ack=True
        )
        client.username_pw_set(broker.username, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.reconnect_delay_set(*_RECONNECT_S)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_subscribe, client.on_message = self._on_subscribe, self._on_message
        client.on_disconnect = self._on_disconnect
        client.connect_async(broker.host, broker.port, _KEEPALIVE_S)
        return client

    # The rest runs in Paho's thread.

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            self._warn("the MQTT broker refused the connection", cause=str(reason))
        else:
            client.subscribe([(topic, 1) for topic in self._broker.topics])

    def _on_connect_fail(self, *_: Any) -> None:
        self._warn("cannot reach the MQTT broker", cause=str(sys.exception()))

    def _on_subscribe(
        self, _: Client, __: Any, ___: int, granted: list[ReasonCode], *_more: Any
    ) -> None:
        if all(reason.is_failure for reason in granted):
            self._warn("the MQTT broker refused every topic")
        else:
            self._connected.set(1)
            log.info("subscribed to the MQTT broker", extra={"broker": self._broker.host})

    def _on_disconnect(self, _: Client, __: Any, ___: Any, reason: ReasonCode, *_more: Any) -> None:
        self._connection += 1
        self._connected.set(0)
        if self._running:
            self._warn("lost the MQTT broker; reconnecting", cause=str(reason))

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        delivery = Delivery(self._read(message.payload), message.mid, message.qos, self._connection)
        while self._running:
            with suppress(queue.Full):
                self._waiting.put(delivery, timeout=_RETRY_S)
                if self._waiting.qsize() == 1:
                    self._loop.call_soon_threadsafe(self._arrived.set)
                return

    def _read(self, payload: bytes | bytearray) -> list[Heard | None]:
        """One that cannot be read is acknowledged all the same, or it would come for ever."""
        try:
            if len(payload) > _LARGEST_BYTES:
                raise ValueError(f"it is over {_LARGEST_BYTES} bytes")
            return [*formats.read(from_json(payload), clock.now())] or [None]
        except ValueError as error:
            self._devices.metrics.events["mqtt"]["invalid"] += 1
            cause = formats.problem(error)
            self._warn("left out an MQTT message that is not a JSON event", cause=cause)
            return []
