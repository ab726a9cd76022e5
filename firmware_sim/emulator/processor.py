"""One RV64 core on the Unicorn engine.

Two facts about the engine decide the design. It runs fast only while its own instruction counter is its sole
per-instruction hook, so every hook here is on a block; an access to a CSR always ends one. And it lets a host raise
none of the machine's interrupts, but one that the K210 lacks: the supervisor's external one. That stands in for all
three, so that the engine takes each at the very instruction that unmasks it, and the cause is put right as it is read.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import unicorn
from unicorn import riscv_const as riscv

from firmware_sim.emulator.bus import PAGE, RAM, RAM_BYTES, UNCACHED_RAM, Bus, Crash, Peripheral
from firmware_sim.emulator.landmarks import Csr, CsrAccess, find_landmarks
from firmware_sim.formats.records import align

SOFTWARE, TIMER, EXTERNAL = 3, 7, 11
_STAND_IN = 9
_INTERRUPT = 1 << 63
_MIE, _MPIE, _MPP = 1 << 3, 1 << 7, 3 << 11
_ECALL_AS_RAISED, _ECALL = 8, 11
_EXCEPTIONS = {0: "a misaligned jump", 2: "an illegal instruction", 4: "a misaligned load", 6: "a misaligned store"}
_ACCESSES = {
    **dict.fromkeys((unicorn.UC_MEM_READ_UNMAPPED, unicorn.UC_MEM_READ_PROT), "read from"),
    **dict.fromkeys((unicorn.UC_MEM_WRITE_UNMAPPED, unicorn.UC_MEM_WRITE_PROT), "wrote to"),
    **dict.fromkeys((unicorn.UC_MEM_FETCH_UNMAPPED, unicorn.UC_MEM_FETCH_PROT), "jumped to"),
}
_STATE = [riscv.UC_RISCV_REG_PC, *range(riscv.UC_RISCV_REG_X1, riscv.UC_RISCV_REG_X31 + 1)]
_NOWHERE = 1  # no instruction has an odd address
_POLL_INSTRUCTIONS = 6
_TRANSLATION_BYTES = 128 * 2**20
_WORD = 2**32 - 1


class CycleCounter(Protocol):
    def read(self, core: "Core", address: int) -> int:
        """The cycle counter, for the instruction that ends at an address."""

    def skip(self, cycles: int) -> None: ...


class Core:
    def __init__(self, number: int, bus: Bus, program: bytes, time: CycleCounter) -> None:
        self.number, self._time = number, time
        self.pc = RAM
        # Whether the last run ended early, because the core waits for something to happen.
        self.waiting = False
        self.pending = self._enabled = self._executed = 0
        self._last_poll = (0, 0)  # a loop, and the count on entering it
        self._fault = "could not go on"
        self._raised = False
        self._readings: dict[int, int] = {}
        self._engine: Any = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV64)
        self._engine.ctl_set_tcg_buffer_size(_TRANSLATION_BYTES)
        self._map(bus, align(len(program), PAGE))
        self._counter = _find_counter(self._engine)
        self._engine.hook_add(unicorn.UC_HOOK_INTR, self._trap)
        self._engine.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._bad_access)
        landmarks = find_landmarks(program)
        for access in landmarks.accesses:
            if action := self._action_after(access):
                self._hook(RAM + access.end, action)
        for offset in landmarks.polls:
            self._hook(RAM + offset, partial(self._poll, offset))
        for offset, register in landmarks.countdowns:
            self._hook(RAM + offset, partial(self._count_down, riscv.UC_RISCV_REG_X0 + register))

    @property
    def executed(self) -> int:
        """Instructions since reset, exact even within a run."""
        return self._executed + self._counter.count

    @property
    def return_address(self) -> int:
        return self._get(riscv.UC_RISCV_REG_RA)

    @property
    def state(self) -> tuple[int, ...]:
        """The program counter and the integer registers."""
        return tuple(self._engine.reg_read_batch(_STATE))

    def watch(self, address: int, action: Callable[[], object]) -> None:
        """At every jump to an address, call an action, and end the run after the instruction there."""

        def arrive() -> None:
            action()
            self._counter.limit = self._counter.count + 1

        self._hook(address, arrive)
        self._engine.ctl_remove_cache(address, address + 2)

    def run(self, instructions: int, until: int = _NOWHERE) -> None:
        self.waiting, counter = False, self._counter
        try:
            self._engine.emu_start(self.pc, until, count=max(instructions, 1))
        except unicorn.UcError as error:
            raise Crash(f"core {self.number} {self._fault} at {self._get(riscv.UC_RISCV_REG_PC):#x}") from error
        finally:
            self.waiting |= counter.count <= counter.limit  # at a `wfi`
            # The instruction that passes the limit is counted, but has yet to run.
            self._executed += min(counter.count, counter.limit)
            counter.count = 0
            self.pc = self._get(riscv.UC_RISCV_REG_PC)

    def end_run(self, after: int = 0) -> None:
        """From within a run: stop it between two instructions, at most so many from now."""
        self._counter.limit = min(self._counter.limit, self._counter.count + max(after, 0))

    def call(self, function: int, limit: int) -> int | None:
        """The result of one of the program's functions that takes no argument. The core is left as it was."""
        context, kept = self._engine.context_save(), (self.pc, self._executed)
        self._set(riscv.UC_RISCV_REG_MIE, 0)
        self._set(riscv.UC_RISCV_REG_RA, RAM)
        self.pc = function
        try:
            self._engine.ctl_remove_cache(RAM, RAM + 2)
            self.run(limit, until=RAM)
            return self._get(riscv.UC_RISCV_REG_A0) if self.pc == RAM else None
        finally:
            self._engine.context_restore(context)
            self.pc, self._executed = kept

    def set_pending(self, interrupt: int, level: bool) -> None:
        self.pending = self.pending & ~(1 << interrupt) | level << interrupt
        self._update_stand_in()

    def _hook(self, address: int, action: Callable[[], object]) -> None:
        self._engine.hook_add(unicorn.UC_HOOK_BLOCK, lambda *_: action(), begin=address, end=address)

    def _update_stand_in(self) -> None:
        if self._raised != bool(self.pending & self._enabled):
            self._raised = not self._raised
            self._set(riscv.UC_RISCV_REG_MIP, self._raised << _STAND_IN)
            if self._raised:
                self.end_run()  # within a run, the engine looks for interrupts only after a CSR access

    def _map(self, bus: Bus, code_bytes: int) -> None:
        engine, ram, data = self._engine, bus.ram.ctypes.data, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        self._bus = bus
        # Stores are much cheaper where no code can be.
        engine.mem_map_ptr(RAM, code_bytes, unicorn.UC_PROT_ALL, ram)
        engine.mem_map_ptr(RAM + code_bytes, RAM_BYTES - code_bytes, data, ram + code_bytes)
        engine.mem_map_ptr(UNCACHED_RAM, RAM_BYTES, data, ram)
        engine.mem_map(0, PAGE, unicorn.UC_PROT_READ)  # MaixPy reads through a null pointer as it starts
        for address, words in bus.plain.items():
            rights = unicorn.UC_PROT_READ if address in bus.after_store else data
            engine.mem_map_ptr(address, words.nbytes, rights, words.ctypes.data)
        for address, device in bus.devices.items():
            engine.mmio_map(address, device.size, _read_device, device, _write_device, device)

    def _action_after(self, access: CsrAccess) -> Callable[[], None] | None:
        register = riscv.UC_RISCV_REG_X0 + access.destination
        if access.csr is Csr.MIE:
            return self._note_enabled if access.writes else None
        if not access.destination:
            return None
        if access.csr is Csr.MHARTID:
            return partial(self._set, register, self.number) if self.number else None
        if access.csr is Csr.MIP:
            return lambda: self._set(register, self.pending)
        if access.csr is Csr.MCAUSE:
            return partial(self._supply_cause, register)
        return partial(self._supply_cycles, register, RAM + access.end)

    def _note_enabled(self) -> None:
        self._enabled = self._get(riscv.UC_RISCV_REG_MIE)
        if not self._enabled >> _STAND_IN & 1:
            self._set(riscv.UC_RISCV_REG_MIE, self._enabled | 1 << _STAND_IN)
        self._update_stand_in()

    def _supply_cause(self, register: int) -> None:
        if self._get(register) == _INTERRUPT | _STAND_IN:
            due = self.pending & self._enabled
            cause = _INTERRUPT | next((cause for cause in (EXTERNAL, SOFTWARE, TIMER) if due >> cause & 1), EXTERNAL)
            self._set(register, cause)
            self._set(riscv.UC_RISCV_REG_MCAUSE, cause)

    def _supply_cycles(self, register: int, address: int) -> None:
        # A loop may begin right after the reading of its start time, which it then keeps.
        if self._get(register) != self._readings.get(address):
            cycles = self._readings[address] = self._time.read(self, address)
            self._set(register, cycles)

    def _poll(self, loop: int) -> None:
        (last_loop, entered), self._last_poll = self._last_poll, (loop, self.executed)
        if loop == last_loop and 0 < self.executed - entered <= _POLL_INSTRUCTIONS:
            self.waiting = True
            self.end_run()

    def _count_down(self, register: int) -> None:
        if 1 < (passes := self._get(register)) <= _WORD:
            self._set(register, 1)
            self._time.skip(3 * (passes - 1))

    def _trap(self, engine: Any, cause: int, _: None) -> None:
        address = self._get(riscv.UC_RISCV_REG_PC) - 4
        if cause != _ECALL_AS_RAISED:
            raise Crash(f"core {self.number} met {_EXCEPTIONS.get(cause, f'exception {cause}')} at {address:#x}")
        status = self._get(riscv.UC_RISCV_REG_MSTATUS)
        self._set(riscv.UC_RISCV_REG_MSTATUS, status & ~(_MIE | _MPIE) | _MPP | (_MPIE if status & _MIE else 0))
        self._set(riscv.UC_RISCV_REG_MEPC, address)
        self._set(riscv.UC_RISCV_REG_MCAUSE, _ECALL)
        self._set(riscv.UC_RISCV_REG_PC, self._get(riscv.UC_RISCV_REG_MTVEC) & ~3)

    def _bad_access(self, engine: Any, access: int, address: int, size: int, value: int, _: None) -> bool:
        page, offset = address & -PAGE, address % PAGE
        if access == unicorn.UC_MEM_WRITE_PROT and page in self._bus.after_store:
            self._bus.plain[page].view("u1")[offset : offset + size] = list(
                (value % 256**size).to_bytes(size, "little")
            )
            self._bus.after_store[page]()
            return True
        self._fault = f"{_ACCESSES[access]} the invalid address {address:#x}"
        return False

    def _get(self, register: int) -> int:
        value: int = self._engine.reg_read(register)
        return value

    def _set(self, register: int, value: int) -> None:
        self._engine.reg_write(register, value)


class _Counter(ctypes.Structure):
    """`emu_counter` and `emu_count` in the engine's own state."""

    _fields_ = (("count", ctypes.c_size_t), ("limit", ctypes.c_size_t))
    count: int
    limit: int


def _find_counter(engine: Any) -> _Counter:
    """The engine counts instructions, but has no call that tells the count. A run of none shows where it lies."""
    mark = 0x4B323130
    engine.emu_start(RAM, RAM, count=mark)
    engine.ctl_remove_cache(RAM, RAM + 2)
    words = ctypes.cast(engine._uch, ctypes.POINTER(ctypes.c_size_t))
    index = next(index for index in range(512) if words[index + 1] == mark)
    return _Counter.from_address(engine._uch.value + index * ctypes.sizeof(ctypes.c_size_t))


def _read_device(engine: Any, offset: int, size: int, device: Peripheral) -> int:
    if size == 8:
        return device.read(offset) | device.read(offset + 4) << 32
    return device.read(offset & ~3) >> 8 * (offset & 3)


def _write_device(engine: Any, offset: int, size: int, value: int, device: Peripheral) -> None:
    if size < 4:
        shift, offset = 8 * (offset & 3), offset & ~3
        value = device.registers[offset] & ~(256**size - 1 << shift) | value << shift
    device.write(offset, value & _WORD)
    if size == 8:
        device.write(offset + 4, value >> 32)
