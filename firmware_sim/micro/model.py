"""A .tflite file, loaded and ready to run."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from firmware_sim.batching import batched, map_chunks
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import tflite
from firmware_sim.kernels import Array
from firmware_sim.micro.arena import check_plan
from firmware_sim.micro.op_context import CODE_RANGES, hold, store
from firmware_sim.micro.program import prepare
from firmware_sim.model import Port

# For each element of the largest tensor, which is held in float32.
_WORKING_BYTES = 4


class MicroModel:
    """In ports and results the batch axis takes the place of a tensor's leading 1. Outputs are in the file's order."""

    format = "tflite"

    def __init__(self, data: bytes) -> None:
        self.file = file = tflite.loads(data)
        self._program = prepare(file)
        check_plan(file)
        self._input_tensor = file.tensors[file.inputs[0]]
        self.input = port_of(self._input_tensor)
        self.outputs = tuple(port_of(file.tensors[number]) for number in file.outputs)
        self._computed = file.inputs + tuple(number for operator in file.operators for number in operator.outputs)
        self._sample_bytes = _WORKING_BYTES * max(file.tensors[number].size for number in self._computed)
        self._to_outputs = batched(partial(self._run_chunk, file.outputs, False), self._sample_bytes)

    def run(self, batch: Array) -> list[Array]:
        return self._results(batch, self.file.outputs, self._to_outputs)

    def trace(self, batch: Array) -> dict[int, Array]:
        """The input and every operator's outputs, by tensor number."""
        run = partial(map_chunks, partial(self._run_chunk, self._computed, True), sample_bytes=self._sample_bytes)
        return dict(zip(self._computed, self._results(batch, self._computed, run), strict=True))

    def _results(self, batch: Array, numbers: Sequence[int], run: Callable[[Array], list[Array]]) -> list[Array]:
        batch = self._checked(batch)
        if not len(batch):
            ports = (port_of(self.file.tensors[number]) for number in numbers)
            return [np.empty((0, *port.shape), port.dtype) for port in ports]
        return run(batch)

    def _run_chunk(self, numbers: Sequence[int], keep_all: bool, chunk: Array) -> list[Array]:
        values = self._program.run({self.file.inputs[0]: hold(self._input_tensor, chunk)}, keep_all)
        results = []
        for number in numbers:
            tensor = self.file.tensors[number]
            stored = store(tensor, values[number]).reshape(-1, *_sample_shape(tensor))
            results.append(stored if len(stored) == len(chunk) else stored.repeat(len(chunk), axis=0))
        return results

    def _checked(self, batch: Array) -> Array:
        batch, shape, dtype = np.asarray(batch), self._input_tensor.shape, self.input.dtype
        if batch.ndim == 0 or batch.shape[1:] not in (self.input.shape, shape):
            wanted = ", ".join(["N", *map(str, self.input.shape)])
            raise FirmwareError(f"The model takes a batch of shape ({wanted}), not {batch.shape}.")
        if batch.dtype != dtype and not batch.dtype.kind == dtype.kind == "f":
            scale, zero_point = self.input.scale, self.input.zero_point
            hint = f" Quantize them as round(x / {scale:.6g}) {zero_point:+}." if scale else ""
            raise FirmwareError(f"The model takes {dtype} values, not {batch.dtype}.{hint}")
        return batch.astype(dtype, copy=False).reshape(len(batch), *shape)


def _sample_shape(tensor: tflite.Tensor) -> tuple[int, ...]:
    return tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape


def port_of(tensor: tflite.Tensor) -> Port:
    if tensor.type in CODE_RANGES and tensor.quantization:
        return Port(_sample_shape(tensor), np.dtype(tensor.type), tensor.scale, tensor.zero_point)
    return Port(_sample_shape(tensor), np.dtype(tensor.type))
