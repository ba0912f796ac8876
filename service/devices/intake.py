"""The routes that take uplinks."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import ValidationError

from models.devices.history import device_key
from service.devices.fleet import DeviceEngine
from service.devices.metrics import DeviceMetrics
from service.devices.schemas import Receipt, UplinkBulk
from service.devices.subject import News
from service.devices.webhooks import ChirpStackBody, ChirpStackEvent, TtsMessage
from service.errors import ApiError, invalid

Event = Annotated[str, Query(description="Events other than `up` and `join` are ignored.")]


def add_intake(routes: APIRouter, engine: DeviceEngine, metrics: DeviceMetrics) -> None:
    async def take(source: str, news: Mapping[str, News]) -> dict[str, Any]:
        counts = metrics.events[source]
        accepted, duplicates, durable, refused = 0, 0, True, []
        results = await engine.run(list(news), list(news.values()))
        for (device_id, told), (reply, confirmed) in zip(news.items(), results, strict=True):
            if isinstance(reply, ApiError):
                counts["refused"] += len(told.uplinks) or 1
                refused.append({"device_id": device_id, "error": reply.body})
                if len(refused) == len(news):
                    raise reply
                continue
            accepted += len(told.uplinks) - reply.copies
            duplicates += reply.copies
            durable &= confirmed
            counts["join"] += not told.uplinks
            if reply.outcome:
                metrics.score(reply.outcome)
        counts["accepted"] += accepted
        counts["duplicate"] += duplicates
        metrics.not_durable += not durable
        return {
            "accepted": accepted,
            "duplicates": duplicates,
            "durable": durable,
            "refused": refused,
        }

    async def ignore(source: str) -> dict[str, Any]:
        metrics.events[source]["ignored"] += 1
        return await take(source, {})

    @routes.post("/devices/uplinks", response_model=Receipt)
    async def report_uplinks(body: UplinkBulk) -> dict[str, Any]:
        """Uplinks from any source, in any order. One bad value refuses the whole request."""
        now = time.time()
        news: dict[str, News] = defaultdict(News)
        for reported in body.uplinks:
            news[device_key(reported.device_id)].uplinks.append(reported.uplink(now))
        return await take("uplinks", news)

    @routes.post("/lorawan/chirpstack", response_model=Receipt)
    async def chirpstack_webhook(body: ChirpStackBody, event: Event = "up") -> dict[str, Any]:
        """ChirpStack v4's HTTP integration, with JSON as the payload encoding."""
        if event not in ("up", "join"):
            return await ignore("chirpstack")
        try:
            message = ChirpStackEvent.model_validate(body.root)
        except ValidationError as error:
            raise invalid(error.errors()[0]) from None
        news = message.news(event == "join", time.time())
        return await take("chirpstack", {message.device.dev_eui: news})

    @routes.post("/lorawan/tts", response_model=Receipt)
    async def things_stack_webhook(body: TtsMessage) -> dict[str, Any]:
        """The Things Stack v3's webhook, with JSON as the format."""
        news = body.news(time.time())
        return await (take("tts", {body.end_device_ids.key: news}) if news else ignore("tts"))
