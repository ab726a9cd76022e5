"""The state of an unfinished run, in one file that is replaced whole."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from edgednn.files import write_together
from edgednn.training.history import Epoch
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Checkpoint:
    # Of the recipe, the data and the first weights.
    fingerprint: str
    epochs: tuple[Epoch, ...]
    # Every variable of the model and its optimizer after the last epoch.
    state: Sequence[Array]
    best: int
    best_weights: Sequence[Array]

    def write(self, path: Path) -> None:
        arrays = {f"state_{number}": array for number, array in enumerate(self.state)}
        arrays |= {f"weights_{number}": array for number, array in enumerate(self.best_weights)}
        arrays |= {"fingerprint": np.array(self.fingerprint), "best": np.array(self.best)}
        stored = io.BytesIO()
        np.savez(stored, allow_pickle=False, epochs=list(map(astuple, self.epochs)), **arrays)
        write_together({path: stored.getvalue()})


def read_checkpoint(path: Path, fingerprint: str) -> Checkpoint | None:
    """None unless the file is whole and belongs to this very run."""
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as stored:
            if stored["fingerprint"] != fingerprint:
                return None
            state, weights = ([stored[key] for key in stored if key.startswith(kind)] for kind in ("state", "weights"))
            epochs = tuple(Epoch(int(number), *rest) for number, *rest in stored["epochs"].tolist())
            return Checkpoint(fingerprint, epochs, state, int(stored["best"]), weights)
    # zipfile and NumPy meet damage with many types of exception.
    except Exception:
        return None
