import codecs

from firmware_sim.board.running import run_on
from firmware_sim.maixpy.hardware import Hardware


def test_a_byte_order_mark_is_a_finding():
    clean, marked = (run_on(Hardware(), mark + b"print(1)", 1, "main.py") for mark in (b"", codecs.BOM_UTF8))

    assert (clean.findings, clean.console) == ([], marked.console)
    assert [(finding.line, "without BOM" in finding.message) for finding in marked.findings] == [(1, True)]
