"""What every command shares."""

import logging
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from models.errors import InputError, option
from models.folders.folder import ModelFolder
from slotcast.invocation import save_model
from slotcast.load import subject_first
from slotcast.main import app, main

ROOT = Path(__file__).parents[2]


def parse(words):
    words = ["load", *subject_first(words[1:])] if words[0] == "load" else words
    return app.parse_args(words, exit_on_error=False)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "name a command"),
        ("rach", "`slotcast rach --help`"),
        ("forecast", "Unknown command"),
        ("rach backtest a.npz --scenario storm", "--scenario describes a simulation"),
        ("rach backtest --cells 1.5", "whole number"),
        ("rach backtest a.csv --column time", "NAME=HEADER"),
        # No URL, so that a call that is wrongly accepted reaches no service.
        ("load --url= --speed nan", "--speed"),
        ("load --url= --fleet mixed", "--fleet"),
        ("load --url= --subject ta --scenario storm", "--scenario"),
        ("load --url= --subject repetition", "--subject should be one of"),
    ],
)
def test_a_wrong_call_gets_one_line_and_status_2(capsys, command, message):
    assert main(command.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_each_subject_of_load_shows_only_its_own_options(capsys):
    own = {"rach": "--scenario", "ta": "--ues", "devices": "--fleet"}
    for words, subject in (([], "rach"), (["--subject=ta"], "ta"), (["devices"], "devices")):
        assert main(["load", *words, "--help"]) == 0
        shown = capsys.readouterr().out
        assert [name for name in own if own[name] in shown] == [subject]


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_no_output_overwrites_an_input(tmp_path, capsys, link):
    log, report = tmp_path / "x.csv", tmp_path / ("x.html" if link else "x.csv")
    log.write_text("the user's data")
    if link:
        link(report, log)
    assert main(["rach", "backtest", str(log), "--html", str(report)]) == 2
    assert "--html would overwrite" in capsys.readouterr().err
    assert log.read_text() == "the user's data"


def test_a_card_has_the_options_that_were_given_and_no_path(tmp_path):
    parse(["ta", "train", "--from", "secret.csv", "--steps=3", "--out", str(tmp_path)])
    save_model(ModelFolder.new("ta", {}, seed=0, settings={}), tmp_path, steps=3, seed=0)
    card = ModelFolder.find("ta", tmp_path).card
    assert card.command == "slotcast ta train --steps 3 --from FILE --seed 0"


def test_an_option_that_the_models_name_is_shown_as_its_flag(monkeypatch, capsys):
    def find(*_):
        logging.getLogger("models.folders").info("Trying %s.", option("model_dir"))
        raise InputError(f"check {option('model_dir')}")

    monkeypatch.setattr(ModelFolder, "find", find)
    assert main(["repetition", "backtest"]) == 2
    assert capsys.readouterr().err == "Trying --model-dir.\nslotcast: check --model-dir\n"


def test_the_models_neither_print_nor_name_flags():
    for path in (ROOT / "models").rglob("*.py"):
        assert not re.findall(r"\bprint\(|(?<![\w-])--[a-z].*", path.read_text()), path


def test_help_loads_no_command():
    script = "import sys, slotcast.main as m; m.main(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pydantic", "slotcast.rach"} & set(loaded)


def test_the_shell_completes_commands_and_options(need):
    script = app.generate_completion(shell="bash")
    script += """
        COMP_WORDS=(slotcast rach backtest --sce) COMP_CWORD=3
        $(complete -p slotcast | grep -oP '(?<=-F )\\S+') && echo "${COMPREPLY[@]}"
    """
    assert subprocess.check_output([need("bash")], input=script, text=True) == "--scenario\n"


def test_every_call_in_the_docs_parses():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(page.read_text() for page in pages).replace("\\\n", " ")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    calls = re.findall(r"(?:^|\| )slotcast ([^|&>\n]+)", blocks, re.MULTILINE)
    assert len(calls) > 10
    for call in calls:
        parse(shlex.split(call, comments=True))
