"""Serves the live page. It holds no data; its scripts fetch that, with the key."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from service.runtime import Runtime

_SCRIPTS = ("common.js", "chart.js", "cells.js", "timing_advance.js", "devices.js")


@cache
def _document() -> tuple[str, str]:
    """The page, and a security policy that lets only its own style and script run."""

    def read(name: str) -> str:
        return (files(__package__) / name).read_text(encoding="utf-8")

    def source(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    style, script = read("style.css"), "\n".join(map(read, _SCRIPTS))
    html = read("index.html").replace("/* style */", style).replace("/* script */", script)
    policy = (
        f"default-src 'none'; style-src {source(style)}; script-src {source(script)}; "
        "connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
    )
    return html, policy


def page(status: int = 200) -> HTMLResponse:
    html, policy = _document()
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return HTMLResponse(html, status, {"Content-Security-Policy": policy, **challenge})


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter(tags=["live page"])

    @routes.get("/", response_class=Response, responses={200: {"content": {"text/html": {}}}})
    async def live_page() -> HTMLResponse:
        """Cells ranked by risk, one cell's forecast as it happens, timing advance and devices."""
        return page()

    return routes
