import pytest

from firmware_sim.emulator.bus import RAM, Crash
from firmware_sim.emulator.landmarks import find_landmarks
from firmware_sim.k210.timing import CYCLES_PER_INSTRUCTION
from tests.support.riscv import assemble, chip_with, poke, run

INTERRUPT = 1 << 63
CLINT, PLIC, CONSOLE = 0x02000000, 0x0C000000, 0x38000000
VECTOR = "la t0, handler; csrw mtvec, t0\n"
UNMASK = "li t0, 8; csrs mstatus, t0\n"


def test_the_assembler_agrees_with_binutils():
    text = "top: addi a0, sp, -1; ld a5, 8(s0); sw t1, -4(t0); sub a5, a5, s0; bltu a5, a0, top; csrr a0, mhartid"

    assert assemble(text).hex(" ", 4) == "1305f1ff 83378400 23ae62fe b3878740 e3e8a7fe 732540f1"


def test_the_cores_know_their_numbers_and_wait_for_each_other_at_no_cost():
    first = "li t0, 20; sd t0, 0(s0); wait: ld t0, 8(s0); beq t0, zero, wait; sd t0, 16(s0)"
    second = "poll: ld t0, 0(s0); beq t0, zero, poll; csrr t1, mhartid; sub t0, t0, t1; sd t0, 8(s0)"
    chip = chip_with(first, second)

    assert run(chip, 2)[:3] == [20, 19, 19]
    assert chip.executed < 50


@pytest.mark.parametrize("passes", [1, 1000, 300_000])
def test_instructions_are_counted_exactly_within_and_across_turns(passes):
    loop = (
        f"li a0, {passes}; csrr a1, mcycle; addi a3, a3, 0; loop: addi a0, a0, -1; bne a0, zero, loop; csrr a2, mcycle"
    )

    cycles = run(chip_with(f"{loop}; sub a2, a2, a1; sd a2, 0(s0)"))[0]

    assert cycles == pytest.approx((2 * passes + 2) * CYCLES_PER_INSTRUCTION, abs=1)


def test_a_delay_takes_its_time_but_hardly_any_instructions():
    cycles = 100_000_000
    delay = f"li a0, {cycles}; csrr a1, mcycle; wait: csrr a2, mcycle; sub a2, a2, a1; bltu a2, a0, wait"
    chip = chip_with(f"{delay}; sd a2, 0(s0)")

    assert cycles <= run(chip)[0] <= 1.03 * cycles
    assert chip.executed < 1000 and chip.instructions < 100


def test_a_counted_delay_is_skipped():
    # c.nop; c.addiw a5, -1; c.bnez a5, -4; c.nop
    chip = chip_with("li a5, 1000000; word 0x37fd0001; word 0x0001fff5; csrr a0, mcycle; sd a0, 0(s0)")

    assert run(chip)[0] == pytest.approx(3_000_000, abs=40)
    assert chip.executed < 200


def test_only_loops_that_carry_nothing_over_count_as_waiting():
    def polls(body):
        return find_landmarks(assemble(f"loop: {body}; bne a0, zero, loop")).polls

    assert polls("lw a0, 0(a1)") == polls("lw a0, 0(a1); addi a0, a0, -1") == [0]
    assert polls("ld a0, 0(a0)") == polls("addi a0, a0, -1") == polls("lw a0, 0(a1); addi a1, a1, 4") == []


def test_a_masked_interrupt_is_taken_at_the_instruction_that_unmasks_it():
    chip = chip_with(
        f"""{VECTOR} li t0, 8; csrw mie, t0; {poke((CLINT, 1))}
        li a0, 1; {UNMASK} after: li a0, 2; j rest
        handler: sd a0, 0(s0); csrr t0, mcause; sd t0, 8(s0); csrr t0, mepc; la t1, after; sub t0, t0, t1
        addi t0, t0, 1; sd t0, 16(s0)"""
    )

    assert run(chip)[:3] == [1, INTERRUPT | 3, 1]


def test_an_interrupt_waits_for_its_own_enable_bit():
    chip = chip_with(
        f"""{VECTOR} li t0, 0x880; csrw mie, t0; {UNMASK} {poke((CLINT, 1))}
        csrr a1, mip; li a0, 7; li t0, 8; csrs mie, t0; li a0, 9; j rest
        handler: sd a0, 0(s0); sd a1, 8(s0)"""
    )

    assert run(chip)[:2] == [7, 8]


def test_the_timer_wakes_a_resting_core_on_time():
    chip = chip_with(
        f"""{VECTOR} {poke((CLINT + 0x4000, 200_000))} li t0, 0x80; csrw mie, t0; {UNMASK} j rest
        handler: csrr t0, mcause; sd t0, 0(s0); csrr t0, mcycle; sd t0, 8(s0)"""
    )

    assert run(chip)[:2] == [INTERRUPT | 7, pytest.approx(50 * 200_000, abs=20)]


def test_a_system_call_traps_and_returns():
    handler = "handler: csrr a0, mcause; csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0; mret"

    assert run(chip_with(f"{VECTOR} ecall; sd a0, 0(s0); j rest; {handler}"))[0] == 11


def test_the_console_echoes_through_the_plic():
    setup = poke((PLIC + 4 * 33, 1), (PLIC + 0x2004, 2), (CONSOLE + 0x10, 2))
    chip = chip_with(
        f"""{VECTOR} {setup} li t0, 0x800; csrw mie, t0; {UNMASK} j rest
        handler: li t0, {PLIC + 0x200000}; lw a0, 4(t0); sd a0, 0(s0)
        li t1, {CONSOLE}; lw a1, 4(t1); sw a1, 0(t1); sw a0, 4(t0); mret"""
    )
    text = bytes(range(256)) * 3
    chip.console.receive(text)

    assert run(chip, 2000)[0] == 33
    assert chip.console.take_sent() == text


def test_a_loop_that_changes_nothing_is_recognised_and_one_that_counts_in_memory_is_not():
    def rests(step):
        chip = chip_with(f"loop: ld t0, 0(s0); addi t0, t0, {step}; sd t0, 0(s0); li t0, 0; j loop")
        run(chip, 40)
        return chip.resting

    assert rests(0) and not rests(1)


def test_nothing_runs_after_the_request_for_a_reset():
    chip = chip_with(f"{poke((0x50440064, 5))} lw t0, 0(t0); sd t0, 0(s0); {poke((0x50440030, 1))} sd t1, 8(s0)")

    assert run(chip, 1)[:2] == [5, 0] and chip.system.wants_reset


def test_calling_a_function_leaves_the_core_as_it_was():
    chip = chip_with("j rest; addi a0, zero, 42; ret")
    run(chip)
    core = chip.cores[0]
    before = core.state, core.executed

    assert core.call(RAM + 20, 100) == 42
    assert (core.state, core.executed) == before


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("word 0xffffffff", "core 0 met an illegal instruction at 0x80000010"),
        ("sw t0, 8(zero)", "core 0 wrote to the invalid address 0x8 at 0x80000010"),
        ("li t0, 0x70000000; lw t0, 0(t0)", "read from the invalid address 0x70000000"),
        ("ret", "jumped to the invalid address 0x0 "),
        (poke((0x50000018, 0x101)), "DMA was sent to address 0x0"),
    ],
)
def test_a_crash_says_what_happened(code, cause):
    with pytest.raises(Crash, match=cause):
        run(chip_with(code))
