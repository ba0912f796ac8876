"""What a new user does first."""

import re
import subprocess
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from harness.processes import Service, slotcast
from service.errors import STATUS_OF_CODE
from service.settings import Settings
from slotcast.options import flag

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CURL = re.compile(r"^curl (?:[^'\n\\]|\\\n|'[^']*')*", re.MULTILINE)
CURL_TIMED_OUT = 28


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


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CURL.search(page.read_text())], ids=lambda page: page.name
)
def test_the_curl_calls_in_the_docs_work(need, start, page):
    need("curl")
    service = start(Service())
    for call in CURL.findall(page.read_text()):
        command = re.sub(r"(http://)?(127\.0\.0\.1|localhost):8000", service.url, call)
        assert service.url in command
        endless = "/events/stream" in call
        command = command.replace("curl", f"curl --fail-with-body -m {2 if endless else 60}", 1)
        result = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert result.returncode == (CURL_TIMED_OUT if endless else 0), (call, result.stdout)
        assert '"error"' not in result.stdout, (call, result.stdout)


def test_the_docs_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert not broken, "\n".join(broken)


def test_the_docs_list_every_setting_and_error_code():
    commands = (ROOT / "docs/reference/commands.md").read_text()
    first_cells = "".join(re.findall(r"^\| `--[^|]+", commands, re.MULTILINE))
    assert set(re.findall(r"`(--[\w-]+)", first_cells)) == set(map(flag, Settings.model_fields))
    http = (ROOT / "docs/reference/http.md").read_text()
    rows = re.findall(r"^\| (\d+) \| ([^|]+)", http, re.MULTILINE)
    codes = {code: int(status) for status, cell in rows for code in re.findall(r"\w+", cell)}
    assert codes == STATUS_OF_CODE
