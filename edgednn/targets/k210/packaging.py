"""What a board makes of the form that a model comes in. Its own message is the same for nearly every mistake."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from firmware_sim.board.profiles import MODEL_AREA
from firmware_sim.formats import files, kfpkg


def remarks(path: Path, kmodel: bytes) -> Iterator[str]:
    data, swapped = files.read(path), files.swap_words(kmodel)
    if data != kmodel and zipfile.is_zipfile(path):
        entry = next(entry for entry in kfpkg.loads(data) if entry.data.startswith((kmodel, swapped)))
        data = entry.data
        yield (
            f"This is a flash package, which puts {entry.name} at {entry.address:#x}: load it from that address. "
            "Copied to a card, the package itself gives load error 2002."
        )
        if entry.address < MODEL_AREA.start:
            yield f"Below {MODEL_AREA.start:#x} a model can overwrite the firmware. edgednn deploy places it safely."
        if entry.address + len(data) > MODEL_AREA.stop:
            yield f"The model overwrites the file system at {MODEL_AREA.stop:#x}. edgednn deploy places it safely."
    if data.startswith(swapped):
        yield "The model is byte-swapped for KPU.load_flash, which runs only a v3. KPU.load gives load error 2002."
