"""A kmodel, loaded and ready to run."""

import math
from functools import cached_property
from itertools import islice

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.kpu import Map
from firmware_sim.formats.records import Buffer
from firmware_sim.k210 import timing
from firmware_sim.k210.dataflow import Dataflow, Probe
from firmware_sim.k210.execution import Executable
from firmware_sim.k210.reading import Parsed, parse
from firmware_sim.kernels import Array
from firmware_sim.model import Port


def load(data: Buffer, layers: int | None = None) -> "K210Model":
    """`data` may go on after the model, as flash does. With `layers`, only so many run, and the last is the output."""
    return K210Model(parse(data).runnable(), layers)


class K210Model:
    """Outputs are flat, as a kmodel does not record their shapes."""

    def __init__(self, parsed: Parsed, layers: int | None = None) -> None:
        program = parsed.program
        if layers is not None and not 1 <= layers <= len(program.layers):
            raise FirmwareError(f"cannot run {layers} layers of a model that has {len(program.layers)}")
        if layers is not None and layers < len(program.layers):
            results = program.layers[layers - 1].results
            program = program._replace(layers=program.layers[:layers], outputs=results, maixpy_type=results[0].dtype)
        self._program = program
        self.version = parsed.version
        self.format = f"kmodel v{parsed.version}"
        self.file = parsed.file
        self.file_bytes = parsed.file_bytes
        self.main_memory = program.main_bytes
        self.maixpy_type = program.maixpy_type
        self.input = Port(program.input_shape, program.setup[0].write.dtype)
        self.outputs = tuple(Port((math.prod(output.shape),), output.dtype) for output in program.outputs)

    @property
    def last_kpu_map(self) -> Map | None:
        return next((layer.geometry.output for layer in reversed(self._program.layers) if layer.geometry), None)

    @property
    def milliseconds(self) -> timing.Milliseconds:
        """An estimate of one run on a board at the default clocks."""
        return timing.total(self._program, self.version)

    def run(self, batch: Array) -> list[Array]:
        results = self._to_outputs(self._checked(batch)) if len(batch) else []
        return [result.reshape(len(batch), -1) for result in results] or [
            np.empty((0, *port.shape), port.dtype) for port in self.outputs
        ]

    def trace(self, batch: Array) -> dict[int, Array]:
        """By layer: a map in KPU RAM as [batch, channels, height, width], anything else flat.

        The maps of a v4 node that works on several follow each other along the channels.
        """
        results = iter(self._to_layers(self._checked(batch)))
        parts = (list(islice(results, len(layer.results))) for layer in self._program.layers)
        return {
            number: part[0] if len(part) == 1 else np.concatenate(part, axis=1) for number, part in enumerate(parts)
        }

    @cached_property
    def _to_outputs(self) -> Executable:
        return Executable(Dataflow.to_outputs(self._program))

    @cached_property
    def _to_layers(self) -> Executable:
        layers = enumerate(self._program.layers, start=1)
        return Executable(
            Dataflow(self._program, [Probe(n, region) for n, layer in layers for region in layer.results])
        )

    def _checked(self, batch: Array) -> Array:
        batch, (shape, dtype) = np.asarray(batch), (self.input.shape, self.input.dtype)
        # Axes of one say nothing about the order of the bytes.
        if batch.ndim == 0 or [n for n in batch.shape[1:] if n != 1] != [n for n in shape if n != 1]:
            wanted = ", ".join(map(str, shape))
            raise FirmwareError(f"the model takes a batch of shape (N, {wanted}), channels first, not {batch.shape}")
        if batch.dtype != dtype and not batch.dtype.kind == dtype.kind == "f":
            raise FirmwareError(f"the model takes {dtype} values, not {batch.dtype}")
        return batch.astype(dtype, copy=False).reshape(len(batch), *shape)
