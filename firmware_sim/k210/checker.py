"""Finds what a simulator would let through and a board might not."""

from collections.abc import Iterator

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.records import Buffer
from firmware_sim.k210.dataflow import Dataflow
from firmware_sim.k210.memory import describe_region
from firmware_sim.k210.program import Finding, K210Program
from firmware_sim.k210.reading import parse


def check(data: Buffer, strict: bool = False) -> list[Finding]:
    """Everything wrong with a kmodel; nothing if it is accepted.

    `strict` adds the runtime bugs that the vendor's own files meet, which leave a board running but less accurate.
    """
    # Imported here, because running a model needs neither the rules nor both formats.
    from firmware_sim.k210 import rules

    try:
        parsed = parse(data)
    except FirmwareError as error:
        return [Finding(None, str(error))]
    faults = list(parsed.program.faults())
    findings = [*faults, *rules.broken(parsed, strict)]
    return findings if faults else [*findings, *_undefined_outputs(rules.on_any_runtime(parsed))]


def _undefined_outputs(program: K210Program) -> Iterator[Finding]:
    flow = Dataflow.to_outputs(program)
    for number, reads in sorted(flow.reads.items()):
        if flow.steps[number].undefined:
            yield Finding(flow.layer_of[number], f"{flow.steps[number].undefined}, and that reaches an output")
        for read in reads:
            if read.unwritten:
                where = describe_region(read.region)
                yield Finding(flow.layer_of[number], f"{read.unwritten:,} unwritten bytes in {where} reach an output")
    for number, read in enumerate(flow.probes):
        if read.unwritten:
            yield Finding(None, f"{read.unwritten:,} bytes of output {number} are never written")
