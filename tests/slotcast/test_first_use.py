"""What a new user does first."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from harness.processes import Service, slotcast
from models.rach.simulation.scenarios import NAMED
from models.rach.simulation.simulator import Simulator
from service.errors import STATUS_OF_CODE
from service.settings import Settings

ROOT = Path(__file__).parents[2]


def test_from_the_wheel_and_without_torch_the_demo_flags_a_burst_before_it_congests(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    for name in ("torch", "sklearn", "scipy", "matplotlib", "onnx"):
        (tmp_path / "site" / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    (tmp_path / "models.py").write_text("raise SystemExit('a file of the user was imported')")
    env = {"PYTHONPATH": str(tmp_path / "site"), "SLOTCAST_REDIS_URL": "not for the demo"}

    demo = slotcast("demo", "--seconds", 6, "--port", 0, env=env, cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    assert demo.stdout.index("FLAG: expected in") < demo.stdout.index("s before it began")
    train = slotcast("rach", "train", env=env, cwd=tmp_path)
    assert (train.returncode, ".[train]" in train.stderr) == (2, True)


def test_the_curl_calls_in_the_docs_work(need, start):
    need("curl")
    service = start(Service())
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    text = "".join(page.read_text() for page in pages)
    calls = re.findall(r"^curl (?:[^'\n\\]|\\\n|'[^']*')*", text, re.MULTILINE)
    assert len(calls) >= 3
    for call in calls:
        command = re.sub(r"(http://)?(127\.0\.0\.1|localhost):8000", service.url, call)
        assert service.url in command
        result = subprocess.run(
            command + " --fail-with-body", shell=True, capture_output=True, text=True
        )
        assert (result.returncode, '"error"' in result.stdout) == (0, False), (call, result.stdout)


def test_the_docs_list_every_setting_and_error_code():
    assert set(
        re.findall(
            r"^\| `--([\w-]+)", (ROOT / "docs/reference/commands.md").read_text(), re.MULTILINE
        )
    ) == {name.replace("_", "-") for name in Settings.model_fields}
    codes = re.findall(
        r"^\| (\d+) \| `(\w+)`", (ROOT / "docs/reference/http.md").read_text(), re.MULTILINE
    )
    assert {code: int(status) for status, code in codes} == STATUS_OF_CODE


def test_the_example_controller_saves_devices(service):
    command = [sys.executable, ROOT / "examples/controller.py", service.url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    uncontrolled = Simulator([NAMED["storm"]], seed=0)
    uncontrolled.step(12000)
    assert (
        float(re.search(r"dropped ([\d.]+)%", output)[1])
        < 70 * uncontrolled.outcome().dropped_share
    )
