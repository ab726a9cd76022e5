"""Stand-alone C under real compilers: on this computer with sanitizers, and on an emulated Cortex-M."""

import functools
import shutil
import subprocess
from collections import Counter
from typing import NamedTuple

import numpy as np
import unicorn
from unicorn import arm_const

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
HAS_CROSS_COMPILER = bool(shutil.which("arm-none-eabi-gcc"))

_CORES = {"cortex-m4": arm_const.UC_CPU_ARM_CORTEX_M4, "cortex-m0plus": arm_const.UC_CPU_ARM_CORTEX_M0}
_FLASH, _RAM, _REGION_BYTES = 0x1000_0000, 0x2000_0000, 2**25
_STACK_BYTES = 2**14
# Calls return to here.
_HALT = _FLASH + _REGION_BYTES - 4


def call(*command, stdin=None):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[:4000]
    return done.stdout


def run_on_host(folder, main, *sources, stdin=b"", flags=SANITIZERS):
    """What a program with this C text as its main file writes."""
    (folder / "main.c").write_text(main)
    call("gcc", *STRICT, *flags, "-o", folder / "main", folder / "main.c", *sources)
    return call(folder / "main", stdin=stdin)


def outputs_on_host(source, samples, sizes, flags=SANITIZERS):
    """For each sample, the bytes of all outputs. `sizes` are theirs."""
    name = source.stem
    writes = "".join(f"fwrite({name}_output({index}), 1, {size}, stdout);" for index, size in enumerate(sizes))
    main = f"""#include <stdio.h>
    #include "{name}.h"
    int main(void) {{
        while (fread({name}_input(), {samples[0].nbytes}, 1, stdin)) {{ {name}_run(); {writes} }}
        return !{name}_self_test();
    }}"""
    written = run_on_host(source.parent, main, source, stdin=samples.tobytes(), flags=flags)
    return np.frombuffer(written, np.uint8).reshape(len(samples), -1)


class Profile(NamedTuple):
    # By function, with what it calls outside the model's layers.
    instructions: Counter
    stack_bytes: int


class CortexM:
    """A model linked with nothing but the C library, whose functions are called directly."""

    # RAM that the program does not use, for arguments.
    scratch = _RAM + _REGION_BYTES // 2

    def __init__(self, source, core="cortex-m4", flags=("-O2",)):
        self.name, elf, image = source.stem, source.with_suffix(".elf"), source.with_suffix(".bin")
        layout = f"-Wl,-Ttext={_FLASH:#x},-Tbss={_RAM:#x},-e,{self.name}_run"
        target = [f"-mcpu={core}", "-mthumb", "--specs=nano.specs", "-nostartfiles", layout]
        call("arm-none-eabi-gcc", *STRICT, *target, *flags, "-o", elf, source)
        call("arm-none-eabi-objcopy", "-O", "binary", "-j", ".text", "-j", ".rodata", elf, image)
        self.flash_bytes, data, self.static_bytes = map(int, call("arm-none-eabi-size", elf).split()[6:9])
        assert data == 0
        rows = [line.split() for line in call("arm-none-eabi-nm", "-S", elf).decode().splitlines()]
        self.symbols = {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4}
        self.image = image.read_bytes()
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS, _CORES[core])
        self.cpu.mem_map(_FLASH, _REGION_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self.cpu.mem_map(_RAM, _REGION_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        self.cpu.mem_write(_FLASH, self.image)

    def call(self, function, argument=0, second=0):
        self.cpu.reg_write(arm_const.UC_ARM_REG_SP, _RAM + _REGION_BYTES)
        self.cpu.reg_write(arm_const.UC_ARM_REG_LR, _HALT | 1)
        self.cpu.reg_write(arm_const.UC_ARM_REG_R0, argument)
        self.cpu.reg_write(arm_const.UC_ARM_REG_R1, second)
        self.cpu.emu_start(self.symbols[f"{self.name}_{function}"][0] | 1, _HALT)
        return self.cpu.reg_read(arm_const.UC_ARM_REG_R0)

    def outputs(self, samples, sizes):
        """Like `outputs_on_host`."""
        results = []
        for sample in samples:
            self.cpu.mem_write(self.call("input"), sample.tobytes())
            self.call("run")
            results.append(b"".join(self.cpu.mem_read(self.call("output", i), size) for i, size in enumerate(sizes)))
        return np.frombuffer(b"".join(results), np.uint8).reshape(len(samples), -1)

    def profile(self, sample, layers=(), action=None):
        """Of one run, or of `action`. What is not one of the `layers` counts for the layer that ran last."""
        starts = {self.symbols[name][0] & ~1: name for name in layers if name in self.symbols}
        counts, running = Counter(), "run"

        @functools.cache
        def instructions(address, size):
            end, offset, count = address - _FLASH + size, address - _FLASH, 0
            while offset < end:
                # The top bits of its first halfword mark an instruction of four bytes.
                offset, count = offset + (4 if self.image[offset + 1] >= 0xE8 else 2), count + 1
            return count

        def enter(_cpu, address, size, _):
            nonlocal running
            running = starts.get(address, running)
            counts[running] += instructions(address, size)

        stack = _RAM + _REGION_BYTES - _STACK_BYTES
        self.cpu.mem_write(self.call("input"), sample.tobytes())
        self.cpu.mem_write(stack, b"\xa5" * _STACK_BYTES)
        hook = self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, enter)
        self.cpu.ctl_flush_tb()
        action() if action else self.call("run")
        self.cpu.hook_del(hook)
        return Profile(counts, len(self.cpu.mem_read(stack, _STACK_BYTES).lstrip(b"\xa5")))
