"""Motion: the readings of an accelerometer or any other sensor, in the units of its logs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from edgednn.data.recordings.windows import Windows
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import LISTED_FLOAT_BYTES, InputEvidence
from edgednn.inputs.signals import SignalInput


@dataclass(frozen=True)
class MotionInput(SignalInput):
    kind, noun, placeholder = "motion", "sensor readings", "READINGS.csv"
    is_sound = False
    script_placeholder = "read_sample"
    fragments = Path(__file__).with_name("motion.jinja")

    @classmethod
    def recognise(cls, evidence: InputEvidence, stated: bool) -> Self | None:
        dataset, shape = evidence.dataset, evidence.graph.input.shape
        if isinstance(evidence.recorded, cls):
            return evidence.recorded
        if not (dataset and isinstance(dataset.store, Windows)):
            if stated:
                raise EdgeDNNError("A model of motion needs --data: CSV logs with a row for each time step.")
            return None
        windowing, columns = dataset.store.windowing, dataset.columns if dataset.columns.features else None
        if len(sides := [side for side in shape if side > 1]) > 1 and sides != [windowing.length, windowing.channels]:
            raise EdgeDNNError(
                f"The model takes the shape {shape}, and {dataset.origin} gives windows of {windowing.length} rows "
                f"and {windowing.channels} columns. Give its samples as .npy or .npz."
            )
        facts = {"length": windowing.length, "channels": windowing.channels}
        return cls(shape, evidence.source.channels_first, columns=columns, rate=windowing.rate, front_end=None, **facts)

    @property
    def script_heap_bytes(self) -> int:
        return 2 * LISTED_FLOAT_BYTES * self.length * self.channels
