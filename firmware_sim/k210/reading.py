"""From a file's bytes to its program. Only the version at hand is imported, to keep start-up short."""

from typing import TYPE_CHECKING, NamedTuple

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.files import find_kmodel
from firmware_sim.formats.records import Buffer
from firmware_sim.k210.program import K210Program

if TYPE_CHECKING:
    from firmware_sim.formats import kmodel_v3, kmodel_v4


class Parsed(NamedTuple):
    version: int
    file: "kmodel_v3.KModel | kmodel_v4.KModel"
    program: K210Program

    @property
    def file_bytes(self) -> int:
        return self.file.bodies[-1].stop

    def runnable(self) -> "Parsed":
        faults = [str(fault) for fault in self.program.faults()]
        if faults:
            more = [f"and {len(faults) - 10:,} more"] if len(faults) > 10 else []
            raise FirmwareError("\n  ".join(["this kmodel would corrupt or stop a board:", *faults[:10], *more]))
        return self


def parse(data: Buffer) -> Parsed:
    version, data = find_kmodel(data)
    if version == 3:
        from firmware_sim.formats import kmodel_v3
        from firmware_sim.k210 import v3

        older = kmodel_v3.loads(data)
        return Parsed(version, older, v3.program(older))
    from firmware_sim.formats import kmodel_v4
    from firmware_sim.k210 import v4

    newer = kmodel_v4.loads(data)
    return Parsed(version, newer, v4.program(newer))
