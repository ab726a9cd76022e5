"""Whether a .tflite fits a microcontroller's RAM and flash."""

from collections.abc import Iterator

from edgednn.targets.micro.planning import with_offline_plan
from edgednn.targets.verdict import Account, Fix, Verdict, percent
from firmware_sim.formats import tflite
from firmware_sim.micro.arena import arena
from firmware_sim.units import byte_size


def tflite_verdict(data: bytes, ram: int | None = None, flash: int | None = None) -> Verdict:
    planned = arena(tflite.loads(data))
    memory = Account("RAM", {"activations": planned.head, "runtime's records": planned.total - planned.head}, ram)
    storage = Account("Flash", {"model": len(data)}, flash)
    accounts = memory, storage
    if short := [f"{byte_size(each.shortfall)} more {each.name}" for each in accounts if each.shortfall]:
        summary = f"The .tflite does not fit: it needs {' and '.join(short).replace('Flash', 'flash')}."
        return Verdict(False, summary, accounts, tuple(_tflite_fixes(data, memory, storage)))
    needs = f"{byte_size(memory.used)} of RAM and {byte_size(storage.used)} of flash"
    if ram or flash:
        return Verdict(True, f"The .tflite fits: it takes {needs}.", accounts)
    return Verdict(None, f"The .tflite takes {needs}. For a verdict, give --ram or --flash.", accounts)


def _tflite_fixes(data: bytes, memory: Account, storage: Account) -> Iterator[Fix]:
    if memory.shortfall:
        model = tflite.loads(data)
        overlapped = arena(with_offline_plan(model, overlap=True)).total
        if overlapped <= memory.used - memory.shortfall:
            yield Fix(f"Convert with --overlap: about {byte_size(overlapped)} of RAM, with the reference kernels only.")
        elif memory.shortfall < memory.items["activations"]:
            share = percent(memory.shortfall, memory.items["activations"])
            yield Fix(f"Make the largest activations {share} smaller: a smaller input, or fewer channels early on.")
        else:
            yield Fix("Use fewer layers and channels: the runtime's own records already fill this RAM.")
    if storage.shortfall:
        share = percent(storage.shortfall, storage.used)
        yield Fix(f"Make the file {share} smaller: fewer channels, or global pooling before a dense layer.")
