"""Deploying to a simulated card or board, and reading what the script says."""

import time
from contextlib import contextmanager

import numpy as np
import serial

from edgednn.deploy.deployment import deploy
from edgednn.deploy.script.generation import READY
from firmware_sim.board.profiles import BOARDS, FIRMWARES
from firmware_sim.board.stand_in import StandIn
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware


def plain_frame(colour):
    return np.full((240, 320, 3), colour, np.uint8)


def answers(run):
    assert not run.failed, run.console
    assert [finding for finding in run.findings if finding.kind != "no-images"] == []
    return run.console.partition(f"{READY}\n")[2].splitlines()


def run_card(card, pictures=(), board="dock", firmware=None, frames=None, edit=lambda text: text, **settings):
    profile = BOARDS[board]
    hardware = Hardware(profile, FIRMWARES[firmware or profile.firmware], card=card, pictures=pictures, **settings)
    return run_script(edit((card / hardware.firmware.startup_script).read_text("utf-8")), hardware, frames)


def answers_from_card(model, card, pictures, **options):
    deploy(model, sd=card, **options)
    return answers(run_card(card, pictures, options.get("board", "dock"), options.get("firmware")))


def read_until(port, ending, seconds=20):
    with serial.Serial(port, timeout=seconds) as line:
        text = line.read_until(ending)
    assert text.endswith(ending), text
    return text


@contextmanager
def booted(hardware, faults=()):
    """A stand-in that is past the moment in which Ctrl-C would skip its start-up scripts."""
    started = []
    hardware.console = started.append
    with StandIn(hardware, faults) as board:
        deadline = time.monotonic() + 1.5
        while not started and time.monotonic() < deadline:
            time.sleep(0.02)
        yield board
