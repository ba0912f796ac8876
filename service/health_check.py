"""The container's health check: `python -m service.health_check` fails unless /readyz answers.

It reads the replica's own variables, with the standard library alone, so that it starts quickly.
"""

import os
import ssl
from http.client import HTTPConnection, HTTPSConnection


def check() -> None:
    host = os.environ.get("SLOTCAST_HOST") or "127.0.0.1"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    port = int(os.environ.get("SLOTCAST_PORT") or 8000)
    connection = HTTPConnection(host, port)
    if os.environ.get("SLOTCAST_TLS_CERT"):
        # The certificate names the service, not this address, and nothing secret is sent.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection(host, port, context=tls)
    connection.request("GET", "/readyz")
    if (status := connection.getresponse().status) != 200:
        raise SystemExit(f"/readyz answered {status}")


if __name__ == "__main__":
    check()
