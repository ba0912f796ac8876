"""`/docs`: Swagger UI, from the replica itself, on a page that can ask for the key."""

from functools import cache
from importlib.resources import files
from mimetypes import guess_type

from fastapi import APIRouter, HTTPException, Response

_FILES = {
    "start.js": files(__name__),
    "swagger-ui-bundle.js": files("fastapi_offline") / "static",
    "swagger-ui.css": files("fastapi_offline") / "static",
}
_POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "form-action 'none'; frame-ancestors 'none'"
)


@cache
def _content(name: str) -> bytes:
    return (_FILES.get(name, files(__name__)) / name).read_bytes()


def docs_page(status: int = 200) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    headers = {"Content-Security-Policy": _POLICY, **challenge}
    return Response(_content("index.html"), status, headers, "text/html")


def router() -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/docs")
    async def page() -> Response:
        return docs_page()

    @routes.get("/docs/{name}")
    async def file(name: str) -> Response:
        if name not in _FILES:
            raise HTTPException(404)
        return Response(_content(name), media_type=guess_type(name)[0])

    return routes
