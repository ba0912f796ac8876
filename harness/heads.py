"""For requests that are written straight to a socket."""


def post_head(path, body_bytes, media="json"):
    """Without the blank line that ends it."""
    lines = f"POST {path} HTTP/1.1", "host: localhost", f"content-type: application/{media}"
    return "\r\n".join([*lines, f"content-length: {body_bytes}\r\n"]).encode()
