"""How a file's layers are wired, whether or not they can be read. It is what a model is cut by."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from edgednn.errors import EdgeDNNError
from edgednn.part import Part
from firmware_sim.kernels import Array

Key = Hashable


def _operators(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Operators by their part in a model, as Keras, ONNX and TFLite call them.
_WEIGHTED = _operators(
    """Conv1D Conv2D Conv2DTranspose Dense DepthwiseConv2D SeparableConv2D Conv ConvTranspose Gemm MatMul
    CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV BATCH_MATMUL CUSTOM:Convolution2DTransposeBias"""
)
_SOFTMAX = _operators("Softmax SOFTMAX")
_ARG_MAX = _operators("Argmax ArgMax math.argmax ARG_MAX")
_BIAS = _operators("Add BatchNormalization ADD")
_SHAPE = _operators("Shape Size SHAPE")
# A tensor of a quantized ONNX model gets its scale from the pair that follows it.
_QDQ = _operators("QuantizeLinear DequantizeLinear")
_SAME_VALUES = _QDQ | _operators(
    """Cast ExpandDims Flatten Identity Permute Reshape Squeeze Transpose Unsqueeze cast expand_dims
    CAST DEQUANTIZE EXPAND_DIMS QUANTIZE RESHAPE SQUEEZE TRANSPOSE"""
)


@dataclass(frozen=True, eq=False)
class SourceOp:
    """One operator or layer of a file. An input that was left out is None."""

    operator: str
    name: str
    inputs: tuple[Key | None, ...]
    outputs: tuple[Key, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Endpoint:
    """An input or output of the model."""

    key: Key
    name: str


@dataclass(frozen=True, eq=False)
class Outline:
    title: str
    inputs: Sequence[Endpoint]
    outputs: Sequence[Endpoint]
    # Each after those that it reads.
    steps: Sequence[SourceOp]
    # What else a name can stand for: a tensor, or a nested model.
    aliases: Sequence[SourceOp] = ()
    # A tensor that is stored in the file, such as an SSD's anchors. Keras files have none among their operands.
    constant: Callable[[Key], Array] = dict[Key, Array]().__getitem__

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.outputs)

    @cached_property
    def producers(self) -> dict[Key, SourceOp]:
        return {key: step for step in self.steps for key in step.outputs}

    @cached_property
    def readers(self) -> dict[Key, list[SourceOp]]:
        """Of a tensor's values; not those that only ask for its shape."""
        readers = defaultdict(list)
        for step in self.steps:
            for key in self.operands(step):
                readers[key].append(step)
        return readers

    @cached_property
    def _computed(self) -> set[Key]:
        computed = {port.key for port in self.inputs}
        for step in self.steps:
            if step.operator not in _SHAPE and computed.intersection(step.inputs):
                computed.update(step.outputs)
        return computed

    def operands(self, step: SourceOp) -> list[Key]:
        """Those of its inputs that come from the values of the model's input."""
        return [key for key in dict.fromkeys(step.inputs) if key in self._computed and step.operator not in _SHAPE]

    @cached_property
    def _by_name(self) -> dict[str, SourceOp]:
        ends = (SourceOp("", port.name, (port.key,), (port.key,)) for port in (*self.inputs, *self.outputs))
        return {step.name: step for step in (*self.aliases, *ends, *self.steps)}

    def step(self, name: str) -> SourceOp:
        if name not in self._by_name:
            from difflib import get_close_matches

            close = get_close_matches(name, self._by_name, cutoff=0.5) or [step.name for step in self.steps[-3:]]
            raise EdgeDNNError(
                f"{self.title} has no layer or tensor {name!r}. Among its names are: {', '.join(close)}."
            )
        return self._by_name[name]

    def cut(self, part: Part) -> "Outline":
        """With the part's inputs and outputs, and only the steps that these need."""
        outputs = [port for name in part.outputs for port in self._results(name)] or self.outputs
        start = [] if part.input is None else [self._operand(part.input)]
        given, wanted, steps = {port.key for port in start}, {port.key for port in outputs}, []
        for step in reversed(self.steps):
            if wanted.intersection(step.outputs) - given:
                wanted.update(step.inputs)
                steps.append(step)
        used = [port for port in self.inputs if port.key in wanted - given]
        if start and (used or not given <= wanted):
            raise EdgeDNNError(
                f"{self.title} cannot start at {part.input!r}: not all that the outputs need passes through there. "
                "Give --inputs an earlier layer."
            )
        return replace(self, inputs=start or used or self.inputs, outputs=outputs, steps=steps[::-1])

    def _operand(self, name: str) -> Endpoint:
        if len(operands := self.operands(self.step(name))) != 1:
            raise EdgeDNNError(
                f"{name!r} of {self.title} reads {len(operands)} computed tensors, and a converted model takes one. "
                "Give --inputs another layer."
            )
        (key,) = operands
        while key in self.producers and self.producers[key].operator in _QDQ:
            key = self.producers[key].inputs[0]
        return Endpoint(key, self.name_of(key))

    def _results(self, name: str) -> list[Endpoint]:
        keys = [self._past(key, _QDQ) for key in self.step(name).outputs]
        return [Endpoint(key, f"{name}:{index}" if len(keys) > 1 else name) for index, key in enumerate(keys)]

    def name_of(self, key: Key) -> str:
        """The layer that computes a tensor."""
        if key not in self.producers:
            return next(port.name for port in self.inputs if port.key == key)
        return self.producers[key].name

    def _names(self, keys: Iterable[Key]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.name_of(self._behind(key, _QDQ)) for key in keys))

    def _past(self, key: Key, operators: Collection[str]) -> Key:
        """The tensor after any run of these operators that is all that reads this one."""
        while len(readers := self.readers[key]) == 1 and self._is_unary(readers[0], operators):
            key = readers[0].outputs[0]
        return key

    def _behind(self, key: Key, operators: Collection[str]) -> Key:
        """The tensor before any run of these operators that gives this one."""
        while (step := self.producers.get(key)) and self._is_unary(step, operators):
            (key,) = self.operands(step)
        return key

    def _is_unary(self, step: SourceOp, operators: Collection[str]) -> bool:
        return step.operator in operators and len(self.operands(step)) == 1

    def _origin(self, key: Key) -> SourceOp | None:
        """The step that gave a tensor its values, however they were rearranged since."""
        return self.producers.get(self._behind(key, _SAME_VALUES))

    def _last(self, ends_here: Callable[[Key], bool]) -> list[Key]:
        """The first tensor that passes the test on each way back from the outputs, in the order of their operands."""
        found, seen, stack = [], set(), [port.key for port in reversed(self.outputs)]
        while stack:
            if (key := stack.pop()) not in seen:
                seen.add(key)
                if key not in self.producers or ends_here(key):
                    found.append(key)
                else:
                    stack += reversed(self.operands(self.producers[key]))
        return found

    def heads(self) -> tuple[str, ...]:
        """The last layers with trained weights, with their biases. Whatever follows them only decodes."""

        def is_trained(key: Key) -> bool:
            step = self.producers[key]
            if not self._is_unary(step, _WEIGHTED):
                return False
            # The mean of a distribution over bins, as in YOLOv8, is written as a layer with fixed weights.
            before = self._origin(self.operands(step)[0])
            return before is None or before.operator not in _SOFTMAX

        return self._names(self._past(key, _BIAS | _QDQ) for key in self._last(is_trained) if key in self.producers)

    def before(self, layers: Collection[str]) -> tuple[str, ...]:
        """The outputs of the largest part that has none of these layers, if there is one."""
        lost: set[Key] = set()
        for step in self.steps:
            if step.name in layers or lost.intersection(step.inputs):
                lost.update(step.outputs)
        kept = [self._behind(key, _QDQ) for key in self._last(lambda key: key not in lost)]
        return self._names(kept) if all(key in self.producers for key in kept) else ()

    def after(self, layers: Collection[str]) -> str | None:
        """The first layer at which the model can start without those of these that come before any weights."""
        last_read = {key: index for index, step in enumerate(self.steps) for key in self.operands(step)}
        last_read |= {port.key: len(self.steps) for port in self.outputs}
        live, first, needed = {port.key for port in self.inputs}, None, False
        for index, step in enumerate(self.steps):
            if needed and len(live) == 1 and self.operands(step) and step.operator not in _QDQ:
                first, needed = step.name, False
            if step.operator in _WEIGHTED:
                break
            needed |= step.name in layers
            live = {key for key in (*live, *step.outputs) if last_read.get(key, 0) > index}
        return None if needed else first

    def without_arg_max(self) -> tuple[str, ...]:
        """The outputs with each final argmax replaced by its scores. Empty if there is none."""
        origins = {port.name: self._origin(port.key) for port in self.outputs}
        scores = {
            name: self._names(self.operands(step))[0]
            for name, step in origins.items()
            if step and self._is_unary(step, _ARG_MAX)
        }
        return tuple(dict.fromkeys(scores.get(name, name) for name in origins)) if scores else ()
