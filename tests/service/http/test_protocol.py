import socket

import pytest

BODY = b'{"updates": []}'
HEAD = b"POST /slots HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: %d\r\n" % len(
    BODY
)


@pytest.fixture
def connection(service):
    with socket.create_connection(("127.0.0.1", service.http.base_url.port), timeout=30) as opened:
        yield opened


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def test_a_client_that_expects_100_continue_gets_it(connection):
    connection.sendall(HEAD + b"expect: 100-continue\r\nconnection: close\r\n\r\n")
    assert connection.recv(4096).startswith(b"HTTP/1.1 100 ")
    connection.sendall(BODY)
    assert until_closed(connection).endswith(b'{"results":[]}')


def test_pipelined_requests_are_each_answered(connection):
    last = b"GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n"
    connection.sendall(HEAD + b"\r\n" + BODY + b"DELETE /cells/none HTTP/1.1\r\n\r\n" + last)
    answers = until_closed(connection).split(b"HTTP/1.1 ")[1:]
    assert [answer[:3] for answer in answers] == [b"200", b"204", b"200"]


def test_what_is_not_http_gets_a_400(connection):
    connection.sendall(b"hello\r\n\r\n")
    assert until_closed(connection).startswith(b"HTTP/1.1 400 ")


def test_a_post_that_offers_h2c_keeps_its_body_and_its_connection(connection):
    offer = (
        b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n\r\n"
    )
    connection.sendall(HEAD + offer)
    connection.sendall(BODY + HEAD + offer + BODY + HEAD + b"connection: close\r\n\r\n" + BODY)
    assert until_closed(connection).count(b'{"results":[]}') == 3


@pytest.mark.parametrize(
    "head",
    [
        b"GET /" + b"a" * 40_000,
        b"GET /healthz HTTP/1.1\r\nx: " + b"a" * 40_000,
        b"GET /healthz HTTP/1.1\r\nx: " + b"a" * 40_000 + b"\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\n" + b"x: a\r\n" * 200,
        b"GET /healthz HTTP/1.1\r\n" + b"x: a\r\n" * 200 + b"\r\n",
    ],
    ids=["endless URL", "endless header", "long header", "endless headers", "many headers"],
)
def test_a_head_past_its_limits_gets_431_without_waiting_for_its_end(connection, head):
    connection.sendall(head)
    assert connection.recv(4096).startswith(b"HTTP/1.1 431 ")


def test_pipelining_is_bounded(connection):
    connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n" * 200)
    assert until_closed(connection).startswith(b"HTTP/1.1 503 ")


def test_head_is_answered_without_a_body(service):
    response = service.http.head("/healthz")
    assert (response.status_code, response.content) == (200, b"")
