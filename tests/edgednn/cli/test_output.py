import errno
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

from edgednn.cli import Commands, main, output
from edgednn.errors import EdgeDNNError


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
    assert [output.byte_size(size) for size in (1023, 1536, 3 << 20)] == ["1023 B", "1.5 KiB", "3.00 MiB"]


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
