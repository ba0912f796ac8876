"""The gateway around routes made for the purpose."""

import asyncio

import httpx
import pytest
from fastapi import APIRouter, Depends, HTTPException
from pydantic import BaseModel

from service import app
from service.http import admission
from service.http.admission import admit
from service.http.direct import direct
from service.runtime import Runtime
from service.settings import Settings


class Job(BaseModel):
    work_s: float = 0
    padding: str = ""


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Runs `scenario(client)` against an app with only these routes, and gives its result."""

    def run(routes, scenario, around=lambda gateway: gateway):
        async def served():
            runtime = Runtime(Settings(state_dir=tmp_path, max_wait_s=0.05))
            async with runtime.running():
                transport = httpx.ASGITransport(around(app.create_app(runtime)))
                async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as c:
                    return await scenario(c)

        monkeypatch.setattr(app, "ROUTERS", [lambda _: routes])
        return asyncio.run(asyncio.wait_for(served(), 30))

    return run


def deny():
    raise HTTPException(403, "not you")


async def echo(body: Job):
    return {"work_s": body.work_s}


def test_a_guard_on_a_post_route_is_obeyed_and_its_refusal_keeps_its_status(serve):
    routes = APIRouter()
    routes.post("/guarded", dependencies=[Depends(deny)])(echo)
    response = serve(routes, lambda client: client.post("/guarded", json={}))
    assert response.json() == {"error": {"code": "forbidden", "status": 403, "message": "not you"}}


def test_a_direct_route_under_a_guard_stops_the_start(serve):
    inner, outer = APIRouter(), APIRouter()

    @inner.post("/guarded")
    @direct()
    async def guarded(body: Job):
        pass

    outer.include_router(inner, dependencies=[Depends(deny)])
    with pytest.raises(TypeError, match="would skip its guards"):
        serve(outer, None)


@pytest.mark.parametrize(
    ("body", "status"),
    [(b'{"work_s": 1}', 200), (b"{", 400), (b"[" + b"{}," * 10**6 + b"{}]", 413)],
    ids=["good", "malformed", "bomb"],
)
def test_a_post_through_fastapi_has_the_same_limits(serve, body, status):
    routes, headers = APIRouter(), {"content-type": "application/json"}
    routes.post("/plain")(echo)
    response = serve(routes, lambda client: client.post("/plain", content=body, headers=headers))
    assert response.status_code == status


def test_long_work_runs_one_at_a_time_and_holds_no_ordinary_turn(serve):
    routes, finish, running = APIRouter(), asyncio.Event(), []

    @routes.post("/work")
    @direct()
    async def work(body: Job):
        await admit(work_s=body.work_s)
        if body.work_s:
            running.append(body)
            await finish.wait()

    async def scenario(client):
        def send(work_s):
            return client.post("/work", json={"work_s": work_s, "padding": "x" * 20_000})

        long = [asyncio.create_task(send(8)) for _ in range(5)]
        [shed], _ = await asyncio.wait(long, return_when=asyncio.FIRST_COMPLETED)
        assert (shed.result().status_code, len(running)) == (503, 1)
        assert (await send(0)).status_code == 204
        finish.set()
        return sorted(response.status_code for response in await asyncio.gather(*long))

    assert serve(routes, scenario) == [204, 204, 204, 204, 503]


def test_an_answer_of_one_piece_is_counted_until_its_client_has_read_it(serve, monkeypatch):
    routes, written, read = APIRouter(), asyncio.Event(), asyncio.Event()
    monkeypatch.setattr(admission, "_HELD_BYTES", 350_000)

    @routes.post("/large")
    @direct()
    async def large(body: Job):
        await admit(answer_bytes=100_000)
        return b" " * 100_000

    def with_a_slow_client(gateway):
        """Like uvicorn, it buffers whatever is sent, and makes only the next send wait."""

        async def serve_one(scope, receive, send):
            buffered = False

            async def slowly(message):
                nonlocal buffered
                if buffered:
                    await read.wait()
                if buffered := len(message.get("body", b"")) > 64 * 1024:
                    written.set()
                await send(message)

            await gateway(scope, receive, slowly)

        return serve_one

    async def scenario(client):
        unread = asyncio.create_task(client.post("/large", json={}))
        await written.wait()
        meanwhile = await client.post("/large", json={})
        read.set()
        answers = await unread, meanwhile, await client.post("/large", json={})
        return [response.status_code for response in answers]

    assert serve(routes, scenario, with_a_slow_client) == [200, 503, 200]


def test_an_unknown_query_parameter_is_refused_by_name_except_by_pages_and_webhooks(service):
    refusal = service.get("/devices?overdu=true").json()["error"]
    assert (refusal["status"], refusal["message"][:7]) == (422, "overdu:")
    assert service.delete("/cells/a?dry_run").status_code == 422
    assert service.post("/slots?reset=1", json={"updates": []}).status_code == 422
    assert service.get("/?cell=a").status_code == 200
    assert service.post("/lorawan/chirpstack?event=log&token=1", json={}).status_code == 200
