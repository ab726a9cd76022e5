"""From a file's operators to kernels that are ready to run. Everything is checked here, so that they need not check."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.tflite import ABSENT, Model, Operator, Tensor
from firmware_sim.kernels import Array, tape
from firmware_sim.micro.geometry import MAX_OPERATIONS, operations
from firmware_sim.micro.op_context import CODE_RANGES, Kernel, OpContext, Refusal, hold, require, store
from firmware_sim.micro.operators import ANY, DEFINITIONS, Definition, Operand, Use

MAX_TOUCHED_ELEMENTS = 2**29
_NAMES_SHOWN = 3


class KernelCall(NamedTuple):
    """`frees` are the values that nothing needs after this step."""

    kernel: Kernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    frees: tuple[int, ...] = ()


@dataclass(frozen=True)
class MicroProgram:
    """`constants` are the values that do not depend on the input: those that steps read, and those folded at load."""

    constants: Mapping[int, Array]
    steps: tuple[KernelCall, ...]

    def run(self, given: dict[int, Array], keep_all: bool = False) -> dict[int, Array]:
        values = {**self.constants, **given}
        for kernel, inputs, outputs, frees in self.steps:
            result = tape.call(kernel, *[values[number] for number in inputs])
            if isinstance(result, list):
                values.update(zip(outputs, result, strict=True))
            else:
                values[outputs[0]] = result
            if not keep_all:
                for number in frees:
                    del values[number]
            tape.keep_only(values.values())
        return values


def prepare(model: Model) -> MicroProgram:
    _check_dataflow(model)
    known = {number: tensor.data for number, tensor in enumerate(model.tensors) if tensor.data is not None}
    constants: dict[int, Array] = {}
    steps, work = [], 0
    problems: dict[str, list[str]] = {}
    for operator in model.operators:
        try:
            # Absurd scales overflow to infinity, which saturates.
            with np.errstate(over="ignore", invalid="ignore"):
                step = _step(model, operator, known)
        except Refusal as refusal:
            # A fused operator's tensor is named after all that went into it.
            name = model.tensors[operator.outputs[0]].name.partition(";")[0]
            problems.setdefault(f"{operator.kind} {refusal}", []).append(name)
            continue
        if (work := work + operations(model, operator)) > MAX_OPERATIONS:
            raise FirmwareError(f"The model asks for more than {MAX_OPERATIONS:,} operations, which is the limit.")
        constants |= {n: hold(model.tensors[n], known[n][None]) for n in step.inputs if n in known}
        if all(number in known for number in step.inputs):
            constants |= MicroProgram({}, (step,)).run({number: constants[number] for number in step.inputs})
            known |= {number: store(model.tensors[number], constants[number])[0, ...] for number in step.outputs}
        else:
            steps.append(step)
    if problems := problems or _port_problems(model):
        raise FirmwareError(_listing(problems))
    constants |= {n: hold(model.tensors[n], known[n][None]) for n in model.outputs if n in known}
    return MicroProgram(constants, _with_frees(steps, model.outputs))


def is_supported(model: Model, operator: Operator) -> bool:
    """Whether the operator would run, given only the file's own constants."""
    known = {number: data for number in operator.inputs if (data := model.tensors[number].data) is not None}
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            _step(model, operator, known)
    except Refusal:
        return False
    return True


def _check_dataflow(model: Model) -> None:
    if len(model.inputs) != 1 or not model.outputs:
        raise FirmwareError(
            f"The model has {len(model.inputs)} inputs and {len(model.outputs)} outputs. "
            "The simulator runs models with one input and at least one output."
        )
    ready = {ABSENT} | {n for n, tensor in enumerate(model.tensors) if tensor.data is not None or tensor.variable}
    flows = [((), model.inputs), *((op.inputs, op.outputs) for op in model.operators), (model.outputs, ())]
    for reads, writes in flows:
        for number in reads:
            if number not in ready and model.tensors[number].size:
                raise FirmwareError(f"Tensor {model.tensors[number].name!r} is read before any operator writes it.")
        for number in writes:
            if number in ready:
                raise FirmwareError(f"Tensor {model.tensors[number].name!r} is written though it already has a value.")
            ready.add(number)
    for operator in model.operators:
        if not operator.outputs:
            kinds = sorted({operator.kind for operator in model.operators} - set(DEFINITIONS)) or [operator.kind]
            raise FirmwareError(f"The model has an operator without an output. Unsupported: {', '.join(kinds)}.")
    touched = sum(model.tensors[n].size for op in model.operators for n in op.inputs + op.outputs if n != ABSENT)
    if touched > MAX_TOUCHED_ELEMENTS:
        raise FirmwareError(f"The operators read and write {touched:,} values; the limit is {MAX_TOUCHED_ELEMENTS:,}.")


def _port_problems(model: Model) -> dict[str, list[str]]:
    """Of inputs and outputs that no operator has looked at."""
    for number in model.inputs + model.outputs:
        try:
            _check_tensor(model.tensors[number], ANY)
        except Refusal as refusal:
            return {f"input or output {refusal}": [model.tensors[number].name]}
    return {}


def _step(model: Model, operator: Operator, known: Mapping[int, Array]) -> KernelCall:
    require(operator.kind in DEFINITIONS, "is not supported")
    definition = DEFINITIONS[operator.kind]
    operands = _operands(definition, operator)
    values = tuple(number for number, operand in operands if operand.use is Use.VALUE)
    for number, operand in operands:
        if operand.use is not Use.UNREAD:
            _check_tensor(model.tensors[number], operand)
    output = definition.output or Operand((model.tensors[values[0]].type,))
    for number in operator.outputs + (() if definition.output else values):
        _check_tensor(model.tensors[number], output)
    for number, operand in operands:
        tensor = model.tensors[number]
        available = {Use.CONSTANT: tensor.data is not None, Use.KNOWN: number in known}.get(operand.use, True)
        require(available, "computes an operand that has to be constant")
        require(len(tensor.shape) <= definition.most_axes, f"is not supported on {len(tensor.shape)} axes")
    return KernelCall(definition.prepare(OpContext(model, operator, known)), values, operator.outputs)


def _operands(definition: Definition, operator: Operator) -> list[tuple[int, Operand]]:
    """Each input that is there, with what the operator expects of it."""
    numbers = operator.inputs[:-1] if definition.optional and operator.inputs[-1:] == (ABSENT,) else operator.inputs
    expected = definition.operands * (len(numbers) if definition.many_inputs else 1)
    require(
        numbers and ABSENT not in numbers and 0 <= len(expected) - len(numbers) <= definition.optional,
        "has the wrong number of inputs",
    )
    require(len(operator.outputs) == 1 or definition.many_outputs, "has the wrong number of outputs")
    return list(zip(numbers, expected, strict=False))


def _check_tensor(tensor: Tensor, operand: Operand) -> None:
    require(tensor.type in operand.types, f"is not supported on {tensor.type}")
    require(tensor.places is None and not tensor.variable, "is not supported on sparse or variable tensors")
    require(tensor.size, "is not supported on empty tensors")
    if tensor.type in CODE_RANGES:
        low, high = CODE_RANGES[tensor.type]
        require(low <= tensor.zero_point <= high, f"has a zero point outside {tensor.type}")
        if operand.scaled:
            if tensor.quantization is None:
                raise Refusal(f"has an {tensor.type} tensor without a scale")
            # Converters give the weights of a dead channel scale 0.
            scales, is_weights = tensor.quantization.scales, operand.use is Use.CONSTANT
            usable = scales.min() >= 0 and scales.max() < np.inf if is_weights else 0 < tensor.scale < np.inf
            require(usable, "has a scale that is not a positive number")


def _with_frees(steps: list[KernelCall], outputs: tuple[int, ...]) -> tuple[KernelCall, ...]:
    needed, result = set(outputs), []
    for step in reversed(steps):
        frees = {*step.inputs, *step.outputs} - needed
        needed |= frees
        result.append(step._replace(frees=tuple(frees)))
    return tuple(reversed(result))


def _listing(problems: Mapping[str, list[str]]) -> str:
    lines = ["The TFLite Micro simulator cannot run this model:"]
    for problem, names in problems.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        lines.append(f"  {problem} ({', '.join(map(repr, names[:_NAMES_SHOWN]))}{more})")
    return "\n".join([*lines, "It runs fully int8 models; `edgednn convert` makes one from a float or hybrid file."])
