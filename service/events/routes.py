"""Read the event log a page at a time, or follow it as server-sent events."""

import json
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from prometheus_client import Gauge
from pydantic import AfterValidator, BaseModel, Field

from service.errors import ApiError
from service.events.log import EVENT_TYPES
from service.http.bodies import JSON
from service.http.fields import Cursor, PageLimit, StreamId
from service.runtime import Runtime

MAX_LISTENERS = 200
_HEARTBEAT_S = 5
_STREAM = "text/event-stream"


def _known(name: str) -> str:
    if name not in EVENT_TYPES:
        raise ValueError(f"should be one of {', '.join(EVENT_TYPES)}")
    return name


EventType = Annotated[
    str, AfterValidator(_known), Field(json_schema_extra={"enum": [*EVENT_TYPES]})
]
Types = Annotated[
    list[EventType],
    Query(alias="type", default_factory=list, description="Only this type; may be repeated."),
]
Subject = Annotated[StreamId | None, Query(description="Only this cell's or device's events.")]


class Event(BaseModel):
    id: str = Field(description="Unique, and a cursor for the events after it.")
    time: datetime
    type: EventType
    subject: str = Field(description="The id of the cell or the device.")
    data: dict[str, Any]


class EventPage(BaseModel):
    events: list[Event]
    cursor: str = Field(description="Pass it back for later events, also after an empty page.")


class _Listeners:
    """Each listener pulls from the log at its own pace, so a slow one holds a batch at most."""

    def __init__(self, runtime: Runtime) -> None:
        self._log = runtime.events
        self.count = 0
        gauge = Gauge("slotcast_event_listeners", "Open event streams.", registry=runtime.registry)
        gauge.set_function(lambda: self.count)

    async def messages(self, cursor: str, types: list[str], subject: str) -> AsyncIterator[str]:
        self.count += 1
        try:
            yield ": listening\n\n"
            async for events in self._log.follow(cursor, types, subject, idle_s=_HEARTBEAT_S):
                if events:
                    cursor = events[-1].id
                    # In ASCII, since many clients would end a line at an id's U+2028.
                    yield "".join(
                        f"id: {event['id']}\ndata: {json.dumps(event)}\n\n"
                        for event in msgspec.to_builtins(events)
                    )
                else:  # an id alone is no event, but a client that has had none resumes from it
                    yield f"id: {cursor}\n\n"
        finally:
            self.count -= 1


def router(runtime: Runtime) -> APIRouter:
    log, listeners = runtime.events, _Listeners(runtime)
    if runtime.settings.webhook_url:
        from service.events.webhook import Webhook  # slow to import

        runtime.in_background(Webhook(runtime).run)
    routes = APIRouter(prefix="/events", tags=["events"])

    @routes.get("", response_model=EventPage)
    async def list_events(
        types: Types, subject: Subject = None, cursor: Cursor = "", limit: PageLimit = 100
    ) -> Response:
        """The events of all replicas, oldest first."""
        events, cursor = await log.read(cursor, limit, types, subject or "")
        return Response(msgspec.json.encode({"events": events, "cursor": cursor}), media_type=JSON)

    @routes.get("/stream", response_class=Response, responses={200: {"content": {_STREAM: {}}}})
    async def follow_events(
        types: Types,
        subject: Subject = None,
        cursor: Annotated[
            str | None,
            Query(max_length=512, description="Begin after this; if empty, at the oldest event."),
        ] = None,
        last_event_id: Annotated[
            str, Header(max_length=512, description="Resume after this event, whatever `cursor`.")
        ] = "",
    ) -> Response:
        """Events from now on, as server-sent events. Each message's `data` is one event."""
        if listeners.count >= MAX_LISTENERS:
            raise ApiError("overloaded", f"this replica has {MAX_LISTENERS} listeners; use another")
        start = last_event_id or cursor
        if start is None:
            start = await log.end()
        else:
            await log.read(start, 1)  # refuses a bad cursor while the status can still say so
        return StreamingResponse(
            listeners.messages(start, types, subject or ""),
            media_type=_STREAM,
            headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
        )

    return routes
