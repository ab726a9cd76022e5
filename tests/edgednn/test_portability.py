"""Nothing but the serial stand-in assumes POSIX."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]
POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "select", "termios", "tty"}
POSIX_NAMES = {"SIGALRM", "SIGKILL", "fork", "getuid", "killpg", "mkfifo", "openpty", "setsid"}


def assumes_posix(node):
    match node:
        case ast.Import(names):
            return any(alias.name in POSIX_MODULES for alias in names)
        case ast.ImportFrom(module):
            return module in POSIX_MODULES
        case ast.Attribute(attr=name):
            return name in POSIX_NAMES
        # The default encoding is not UTF-8 on Windows.
        case ast.Call(ast.Attribute(attr="read_text" | "write_text"), keywords=keywords):
            return all(keyword.arg != "encoding" for keyword in keywords)
    return False


def test_only_the_stand_in_assumes_posix():
    files = [path for package in ("edgednn", "firmware_sim") for path in (ROOT / package).rglob("*.py")]
    found = [path.name for path in files if any(map(assumes_posix, ast.walk(ast.parse(path.read_bytes()))))]
    assert found == ["stand_in.py"]
