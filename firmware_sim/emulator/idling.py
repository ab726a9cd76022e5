"""Recognises a core that goes round in circles, as FreeRTOS's idle task and a hung program do."""

import numpy as np

from firmware_sim.emulator.processor import Core
from firmware_sim.kernels import Array

_LONGEST_LOOP = 400
_PROBE_INTERVAL = 8_000_000  # instructions


class IdleDetector:
    """A loop that restores every register and all of RAM can only be left through an interrupt or the other core."""

    def __init__(self, core: Core, ram: Array) -> None:
        self._core, self._ram = core, ram.view(np.uint64)
        self._idle_states: dict[int, set[tuple[int, ...]]] = {}
        self._last_probe = 0

    def is_idle(self) -> bool:
        """Between runs. Now and then it steps the core, to learn the states of such a loop."""
        core = self._core
        if core.executed - self._last_probe > _PROBE_INTERVAL:
            self._last_probe = core.executed
            if self._comes_round():
                self._learn()
        return core.pc in self._idle_states and core.state in self._idle_states[core.pc]

    def _comes_round(self) -> bool:
        core, state = self._core, self._core.state
        for _ in range(_LONGEST_LOOP):
            core.run(1)
            if core.pc == state[0] and core.state == state:
                return True
        return False

    def _learn(self) -> None:
        core, ram, states = self._core, self._ram.copy(), [self._core.state]
        while len(states) <= _LONGEST_LOOP and (len(states) == 1 or states[-1] != states[0]):
            core.run(1)
            states.append(core.state)
        if states[-1] == states[0] and np.array_equal(ram, self._ram):
            for state in states:
                self._idle_states.setdefault(state[0], set()).add(state)
