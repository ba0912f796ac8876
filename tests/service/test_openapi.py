import re
import subprocess
import sys
from pathlib import Path

import msgspec

from harness.processes import Service, clean_environment

ENCODE = {"application/json": msgspec.json.encode, "application/msgpack": msgspec.msgpack.encode}


def test_every_example_works_in_every_format_that_is_listed(start):
    replica = start(Service())
    response = replica.get("/openapi.json")
    paths, schemas = response.json()["paths"], response.json()["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) <= schemas.keys()
    for path in [path for path in paths if "post" in paths[path]]:
        for media, content in paths[path]["post"]["requestBody"]["content"].items():
            schema = content["schema"]
            if "$ref" in schema:
                schema = schemas[schema["$ref"].rpartition("/")[2]]
            for example in schema["examples"]:
                replica.delete("/cells/a")
                url, headers = re.sub(r"{\w+}", "a", path), {"content-type": media}
                answer = replica.post(url, content=ENCODE[media](example), headers=headers)
                assert answer.is_success, (path, answer.text)
                assert not re.search(rb'["\xa5]error\b(?!s)', answer.content), (path, answer.text)


def test_schemathesis_finds_no_500_and_no_undocumented_answer(start, tmp_path):
    replica = start(Service())
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{replica.url}/openapi.json"]
    options = ["--checks", checks, "--seed", "1", "--max-examples", "20"]
    options += ["--exclude-path", "/events/stream"]  # which never ends
    options += ["--phases", "examples,fuzzing", "--suppress-health-check", "all"]
    hooks = Path(__file__).parents[2] / "harness" / "schemathesis_hooks.py"
    env = clean_environment(SCHEMATHESIS_HOOKS=str(hooks))
    result = subprocess.run(
        [*command, *options], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-6000:]
    assert replica.metric("slotcast_request_duration_seconds_count") > 100
    assert replica.metric("slotcast_request_duration_seconds_count", status="500") == 0
