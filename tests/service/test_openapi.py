import subprocess
import sys
from pathlib import Path

from harness.processes import Service, clean_environment


def test_every_example_works(start):
    replica = start(Service())
    document = replica.get("/openapi.json").json()
    for path, methods in document["paths"].items():
        if "post" in methods:
            content = methods["post"]["requestBody"]["content"]["application/json"]
            schema = document["components"]["schemas"][content["schema"]["$ref"].rpartition("/")[2]]
            for example in schema["examples"]:
                response = replica.post(path.format(cell_id="a"), json=example)
                assert response.is_success, (path, response.text)
                assert '"error"' not in response.text, path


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
