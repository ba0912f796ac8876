import asyncio
import socket

import uvicorn

from service.http.protocol import OneWriteProtocol
from service.http.watchdog import drop_stalled


async def no_content(scope, receive, send):
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def test_an_idle_connection_is_closed_once_its_keep_alive_has_passed():
    async def scenario():
        config = uvicorn.Config(no_content, http=OneWriteProtocol, lifespan="off", log_config=None)
        server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
        began = asyncio.get_running_loop().time()
        watchdog = asyncio.create_task(drop_stalled(server.server_state.connections, 0.02, 0.3))
        assert await reader.read() == b""
        idle_s = asyncio.get_running_loop().time() - began
        watchdog.cancel()
        writer.close()
        server.should_exit = True
        await serving
        return idle_s

    assert asyncio.run(asyncio.wait_for(scenario(), 30)) >= 0.3
