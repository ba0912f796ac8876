from harness.processes import Service, free_port, slotcast


def test_a_missing_service_or_key_is_said_plainly(start):
    for url, message in (
        (f"http://127.0.0.1:{free_port()}", "cannot reach"),
        (start(Service(api_key="key")).url, "SLOTCAST_API_KEY"),
    ):
        result = slotcast("load", "--url", url, "--cells", 1)
        assert (result.returncode, message in result.stderr) == (2, True)


def test_a_bad_key_is_not_echoed(service):
    result = slotcast("load", "--url", service.url, env={"SLOTCAST_API_KEY": "topsecret\r"})
    assert (result.returncode, "topsecret" in result.stderr) == (2, False)
