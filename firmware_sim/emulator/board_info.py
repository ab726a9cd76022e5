"""The pin names that a board has from its config.json, and a freshly flashed image lacks."""

import re

from firmware_sim.emulator.introspection import STARTUP_SCRIPTS
from firmware_sim.emulator.machine import Machine
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.pins import pin_names

_USE = re.compile(rb"\bboard_info\.(\w+)")
_SUPPLY = """
def _(pins):
    from board import board_info
    for name in pins:
        if not hasattr(board_info, name):
            setattr(board_info, name, pins[name])
            print(name)
try:
    _(%r)
except ImportError:
    pass
del _
"""


def supply_pin_names(machine: Machine, source: bytes, hardware: Hardware) -> dict[str, int]:
    """Add those that the script or a module on the card uses and the firmware lacks, and return them."""
    modules = hardware.card.glob("*.py") if hardware.card else ()
    texts = [source, *(path.read_bytes() for path in modules if path.is_file() and path.name not in STARTUP_SCRIPTS)]
    used = {name.decode() for text in texts for name in _USE.findall(text)}
    pins = {name: pin for name, pin in pin_names(hardware.board).items() if name in used}
    added = machine.execute(_SUPPLY % pins).splitlines() if pins else []
    return {name: pin for name, pin in pins.items() if name in added}
