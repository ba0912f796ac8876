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
