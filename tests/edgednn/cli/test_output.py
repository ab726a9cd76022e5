import errno
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

from edgednn.cli import Commands, main, output
from edgednn.errors import EdgeDNNError
from firmware_sim.units import byte_size


def test_a_table_lines_up_and_shows_escapes_as_text(capsys):
    output.table(("name", "n"), [("猫", 1), ("[b]\x1b[2J\n", 22)])
    assert capsys.readouterr().out.splitlines() == ["  name           n", "  猫             1", r"  [b]\x1b[2J\n  22"]


def test_json_is_strict_and_plain(capsys):
    @dataclass
    class Record:
        path: Path
        values: np.ndarray

    output.print_json({"record": Record(Path("a"), np.array([1, np.inf, np.nan])), "count": np.int64(3)})
    assert json.loads(capsys.readouterr().out) == {"record": {"path": "a", "values": [1, None, None]}, "count": 3}


def test_byte_sizes():
    assert [byte_size(size) for size in (1023, 1536, 30 << 20)] == ["1023 B", "1.5 KiB", "30.0 MiB"]


@pytest.mark.parametrize(("patience", "shown"), [(0, True), (60, False)])
def test_progress_shows_only_once_work_lasts(capsys, monkeypatch, patience, shown):
    monkeypatch.setattr(output, "PATIENCE_SECONDS", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with output.show_progress("Reading [red]", 4) as advance:
        advance(1)
    printed = capsys.readouterr()
    assert (printed.out, "Reading [red]" in printed.err) == ("", shown)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (EdgeDNNError("layer '\x1b[0m'"), r"Error: layer '\x1b[0m'"),
        (OSError(errno.ENOSPC, "No space left", "a.kmodel"), "Error: a.kmodel: No space left."),
        (MemoryError(), "Error: Out of memory"),
        (KeyboardInterrupt(), "Error: Interrupted"),
    ],
)
def test_failures_are_explained(monkeypatch, error, message):
    def fail():
        raise error

    monkeypatch.setattr(Commands, "get_command", lambda *_: click.Command("fail", callback=fail))
    result = CliRunner().invoke(main, ["fail"])
    assert (result.exit_code, result.stderr[: len(message)]) == (1, message)


@pytest.mark.parametrize("command", ["convert", "run", "inspect", "sim", "export", "deploy", "train"])
def test_a_failure_under_json_is_one_document(tmp_path, command):
    result = CliRunner().invoke(main, [command, str(tmp_path / "nothing"), "--json"])
    assert result.exit_code in (1, 2)
    assert json.loads(result.stdout)["error"] in result.stderr


def test_a_mistyped_command_gets_the_nearest_one():
    result = CliRunner().invoke(main, ["Convret", "model.h5"])
    assert (result.exit_code, result.stderr.splitlines()[-1][-23:]) == (2, "Did you mean 'convert'?")


def test_paragraphs_and_last_columns_fold_to_a_narrow_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(output.shutil, "get_terminal_size", lambda: os.terminal_size((64, 24)))
    output.paragraph("  Note: " + "word " * 40)
    first, *rest = capsys.readouterr().out.splitlines()
    assert 60 <= len(first) <= 64
    assert all(line.startswith("    word") for line in rest)
    output.table((), [("name", "word " * 20)], "<<")
    assert click.unstyle(capsys.readouterr().out).splitlines() == [f"  name {' word' * 11}", f"       {' word' * 9}"]
