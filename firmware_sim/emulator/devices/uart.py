"""The console's UART and the three general ones. Sending never has to wait for room."""

from collections import deque

from firmware_sim.emulator.bus import Line, Peripheral
from firmware_sim.emulator.clock import Clock

# The firmware drops what its ring of 2 KiB cannot hold, so bytes arrive no faster than it reads them.
_BURST_BYTES, _BURST_CYCLES = 256, 250_000
_CONSOLE_BYTE_SECONDS = 10 / 115_200


class Uart(Peripheral):
    _INTERRUPT_ENABLE: int
    _RECEIVE_BIT: int

    def __init__(self, clock: Clock, line: Line) -> None:
        super().__init__()
        self._clock, self._line = clock, line
        self.sent = bytearray()
        self._on_the_wire = bytearray()
        self._received: deque[int] = deque()
        self._next_burst = 0

    @property
    def listening(self) -> bool:
        return bool(self.registers[self._INTERRUPT_ENABLE] & self._RECEIVE_BIT)

    def receive(self, data: bytes) -> None:
        if data:
            self._on_the_wire += data
            self._clock.set(self._deliver, self._next_burst)

    def take_sent(self) -> bytes:
        sent = bytes(self.sent)
        self.sent.clear()
        return sent

    def _deliver(self) -> None:
        if not self._received:
            self._received.extend(self._on_the_wire[:_BURST_BYTES])
            del self._on_the_wire[:_BURST_BYTES]
        self._next_burst = self._clock.now + _BURST_CYCLES
        if self._on_the_wire:
            self._clock.set(self._deliver, self._next_burst)
        self._update()

    def _pop(self) -> int:
        byte = self._received.popleft()
        self._update()
        return byte

    def _update(self) -> None:
        self._line(self.listening and bool(self._received))


class ConsoleUart(Uart):
    _INTERRUPT_ENABLE, _RECEIVE_BIT = 0x10, 2
    _SEND, _RECEIVE, _INTERRUPT_PENDING = 0, 4, 0x14
    _EMPTY = 1 << 31

    def read(self, offset: int) -> int:
        if offset == self._RECEIVE:
            return self._pop() if self._received else self._EMPTY
        if offset == self._INTERRUPT_PENDING:
            return self._RECEIVE_BIT if self._received else 0
        return self.registers[offset]

    def write(self, offset: int, value: int) -> None:
        if offset == self._SEND:
            self.sent.append(value & 0xFF)
            self._clock.skip(self._clock.cycles(_CONSOLE_BYTE_SECONDS))
        else:
            self.registers[offset] = value
            self._update()


class GeneralUart(Uart):
    """A 16550."""

    _INTERRUPT_ENABLE, _RECEIVE_BIT = 4, 1
    _DATA, _INTERRUPT_CAUSE, _LINE_CONTROL, _LINE_STATUS = 0, 8, 0xC, 0x14
    _DIVISOR_LATCH, _SENDER_EMPTY, _NO_INTERRUPT, _DATA_INTERRUPT = 0x80, 0x40, 1, 4

    def read(self, offset: int) -> int:
        if offset == self._DATA:
            return self._pop() if self._received else 0
        if offset == self._LINE_STATUS:
            return self._SENDER_EMPTY | bool(self._received)
        if offset == self._INTERRUPT_CAUSE:
            return self._DATA_INTERRUPT if self._received else self._NO_INTERRUPT
        return self.registers[offset]

    def write(self, offset: int, value: int) -> None:
        if offset <= self._INTERRUPT_ENABLE and self.registers[self._LINE_CONTROL] & self._DIVISOR_LATCH:
            return
        if offset == self._DATA:
            self.sent.append(value & 0xFF)
        else:
            self.registers[offset] = value
            self._update()
