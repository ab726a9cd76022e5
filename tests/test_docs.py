"""The manual's links lead somewhere, and its commands and Python examples are real."""

import json
import re
import shlex
from pathlib import Path

import pytest

from edgednn import progress
from edgednn.cli import COMMANDS, main
from tests.support.converted import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("models/README.md")]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def blocks(page, *languages):
    return [code for language, code in FENCED.findall(page.read_text("utf-8")) if language in languages]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(page):
    shell = "".join(blocks(page, "", "sh", "bash", "console")).replace("\\\n", " ")
    typed = re.findall(r"^(?:\$ )?edgednn (.*)", shell, re.MULTILINE)
    mentioned = [code[8:] for code in re.findall(r"`([^`]+)`", prose(page)) if re.match(r"edgednn\s", code)]
    return [shlex.split(line, comments=True) for line in (*typed, *mentioned)]


@every_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@every_page
def test_commands_and_options_exist(page):
    unknown = []
    for name, *words in command_lines(page):
        if name not in COMMANDS:
            unknown += [name] * (name not in ("COMMAND", "--help", "--version"))
            continue
        parameters = main.get_command(None, name).params
        known = {"--help", *(flag for each in parameters for flag in (*each.opts, *each.secondary_opts))}
        flags = (match[1] for word in words if (match := re.match(r"[\[(]?(--?[a-z][\w-]*)", word)))
        unknown += [f"{name} {flag}" for flag in flags if flag not in known]
    assert not unknown


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    assert cli("demo", "-o", tmp_path).exit_code == 0
    monkeypatch.chdir(tmp_path)
    kept = progress.display.set(progress.display.get())
    try:
        exec("\n".join(blocks(ROOT / "docs/python-api.md", "python")), {})
    finally:
        progress.display.reset(kept)
    assert "7" in capsys.readouterr().out.splitlines()


def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((ROOT / "docs/tutorial.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert min(file.scores.top1 for file in names["report"].verification.files) > 95
