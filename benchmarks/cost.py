"""The service's own CPU time for some requests, which a busy machine changes little."""

import asyncio
from pathlib import Path

import orjson
import uvloop

from harness.heads import post_head


def post_all(service, requests, connections=16):
    """The answers to (path, body) pairs. Bare streams: httpx costs more than the service does."""
    answers, remaining = [None] * len(requests), iter(enumerate(requests))

    async def work():
        url = service.http.base_url
        reader, writer = await asyncio.open_connection(url.host, url.port)
        for position, (path, body) in remaining:
            content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
            writer.write(post_head(path, len(content)) + b"\r\n" + content)
            headers = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(headers.split(b"content-length: ")[1].split()[0]))
            assert headers.startswith(b"HTTP/1.1 200"), answer
            answers[position] = orjson.loads(answer)
        writer.close()

    async def everyone():
        await asyncio.wait_for(asyncio.gather(*(work() for _ in range(connections))), 600)

    uvloop.run(everyone())
    return answers


def _cpu_s(service):
    """Linux counts each thread's time on a core in nanoseconds."""
    threads = Path(f"/proc/{service.process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def cost_s(service, requests, connections):
    before_s = _cpu_s(service)
    post_all(service, requests, connections)
    return _cpu_s(service) - before_s
