"""Whether a .tflite fits a microcontroller's RAM and flash."""

import math
from collections.abc import Iterator

from edgednn.targets.base import Signature
from edgednn.targets.micro.planning import with_offline_plan
from edgednn.targets.micro.runtime_choice import runtime_of
from edgednn.targets.micro.standalone import plan_program
from edgednn.targets.micro.standalone.estimates import program_estimate
from edgednn.targets.verdict import Account, Fix, Verdict, percent
from firmware_sim.formats import tflite
from firmware_sim.micro.arena import arena
from firmware_sim.micro.runtimes import ANY, REFERENCE, Runtime
from firmware_sim.units import byte_size

# The estimate of the records is no closer than this.
_WORTH_TELLING = 1.01


def tflite_verdict(
    data: bytes,
    ram: int | None = None,
    flash: int | None = None,
    runtime: str | None = None,
    signature: Signature | None = None,
) -> Verdict:
    model = tflite.loads(data)
    build = runtime_of(model, runtime)
    planned = build.arena(model)
    others = ((kernels.title, arena(model, scratch=kernels.scratch).total) for kernels in build.hungrier)
    larger = [f"{byte_size(total)} on {title}" for title, total in others if total > planned.total * _WORTH_TELLING]
    aside = f" The arena is {' and '.join(larger)}." if larger else ""
    memory = Account("RAM", {"activations": planned.head, "runtime's records": planned.total - planned.head}, ram)
    storage = Account("Flash", {"model": len(data)}, flash)
    accounts = memory, storage
    if short := [f"{byte_size(each.shortfall)} more {each.name}" for each in accounts if each.shortfall]:
        summary = f"The .tflite does not fit: it needs {' and '.join(short).replace('Flash', 'flash')}.{aside}"
        return Verdict(
            False,
            summary + _as_standalone(model, signature, ram, flash),
            accounts,
            tuple(_tflite_fixes(model, build, memory, storage)),
        )
    needs = f"{byte_size(memory.used)} of RAM and {byte_size(storage.used)} of flash"
    if ram or flash:
        return Verdict(True, f"The .tflite fits: it takes {needs}.{aside}", accounts)
    return Verdict(None, f"The .tflite takes {needs}.{aside} For a verdict, give --ram or --flash.", accounts)


def _as_standalone(model: tflite.Model, signature: Signature | None, ram: int | None, flash: int | None) -> str:
    estimate = program_estimate(plan_program(model), signature)
    if estimate.ram_bytes > (ram or math.inf) or estimate.flash_bytes > (flash or math.inf):
        return ""
    needs = f"{byte_size(estimate.ram_bytes)} of RAM and {byte_size(estimate.flash_bytes)} of flash"
    return f" It would fit in about {needs} with export --standalone: for that, convert without --ram and --flash."


def _tflite_fixes(model: tflite.Model, runtime: Runtime, memory: Account, storage: Account) -> Iterator[Fix]:
    if memory.shortfall:
        overlapped = arena(with_offline_plan(model, overlap=True)).total
        if runtime in (ANY, REFERENCE) and overlapped <= memory.used - memory.shortfall:
            yield Fix(f"Convert with --overlap: about {byte_size(overlapped)} of RAM, with the reference kernels only.")
        elif memory.shortfall < memory.items["activations"]:
            share = percent(memory.shortfall, memory.items["activations"])
            yield Fix(f"Make the largest activations {share} smaller: a smaller input, or fewer channels early on.")
        else:
            yield Fix("Use fewer layers and channels: the runtime's own records already fill this RAM.")
    if storage.shortfall:
        share = percent(storage.shortfall, storage.used)
        yield Fix(f"Make the file {share} smaller: fewer channels, or global pooling before a dense layer.")
