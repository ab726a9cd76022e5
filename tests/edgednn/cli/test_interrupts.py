"""Ctrl-C at the moments where Python would show a traceback, or lose it. Each case is a process of its own."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys, time
from edgednn.__main__ import main

def press(*_):
    signal.raise_signal(signal.SIGINT)

def in_a_library():
    try:
        press()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

def in_a_finalizer():
    type("Doomed", (), {"__del__": press})()
    for _ in range(3000):
        time.sleep(0.01)

def twice():
    try:
        press()
    finally:
        press()
        print("put back")

moment = globals()[sys.argv.pop()]

class AtImport:
    def find_spec(self, name, *_):
        if name == "click":
            moment()

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, AtImport())
main()
"""


@pytest.mark.parametrize("moment", ["press", "in_a_library", "in_a_finalizer", "twice"])
def test_ctrl_c_ends_in_one_line(moment):
    done = subprocess.run([sys.executable, "-c", PROGRAM, moment], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "Error: Interrupted. Files written earlier are whole.\n")
    assert done.stdout == "put back\n" * (moment == "twice")
