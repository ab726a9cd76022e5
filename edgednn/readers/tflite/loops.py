"""The WHILE loops that TensorFlow makes of recurrent layers, written out step by step.

Such a loop counts from 0 to a constant. It may also fill a list with each step's result, by joining the rows before
the counter, the new row, and the rows after it. Any other loop stays, and is refused by name.
"""

from collections.abc import Sequence
from dataclasses import replace

from edgednn import limits
from firmware_sim.formats import tflite
from firmware_sim.formats.tflite.reading import MAX_TENSORS

_MOST_LOOPS = 64


def unrolled(data: bytes) -> tflite.Model:
    """The file's main subgraph."""
    model = tflite.loads(data)
    if not 0 < sum(operator.kind == "WHILE" for operator in model.operators) <= _MOST_LOOPS:
        return model
    tensors, operators = list(model.tensors), list[tflite.Operator]()
    for operator in model.operators:
        if operator.kind == "WHILE":
            loop = _Loop(operator, tensors, data)
            steps, size = loop.steps(), sum(1 + len(each.inputs + each.outputs) for each in loop.body.operators)
            if 0 < steps <= limits.RECURRENT_STEPS and len(tensors) + steps * size <= MAX_TENSORS:
                operators += loop.written_out(steps)
                continue
        operators.append(operator)
    return replace(model, tensors=tuple(tensors), operators=tuple(operators))


class _Loop:
    """A place is a position among the loop's variables. New tensors are appended to `tensors`."""

    def __init__(self, operator: tflite.Operator, tensors: list[tflite.Tensor], data: bytes) -> None:
        self.operator, self.tensors = operator, tensors
        self.condition, self.body = (tflite.loads(data, n) for n in (operator.options.condition, operator.options.body))
        self.makers = {number: maker for maker in self.body.operators for number in maker.outputs}

    def steps(self) -> int:
        """0 unless the condition is that every counter is below its constant."""
        condition, body = self.condition, self.body
        ends = (self.operator.inputs, self.operator.outputs, condition.inputs, body.inputs, body.outputs)
        if len(set(map(len, ends))) > 1 or tflite.ABSENT in self.operator.inputs:
            return 0
        counters, bounds = {condition.inputs[place] for place in self._counters()}, []
        for test in condition.operators:
            if test.kind == "LESS" and len(test.inputs) == 2 and test.inputs[0] in counters:
                bounds.append(_integer(condition.tensors[test.inputs[1]]) or 0)
            elif test.kind != "LOGICAL_AND":
                return 0
        return min(bounds, default=0)

    def _counters(self) -> list[int]:
        def counts(start: int, before: int, after: int) -> bool:
            terms = self._operands(after, "ADD", 2)
            return (
                _integer(self.tensors[start]) == 0
                and before in terms[:1]
                and _integer(self.body.tensors[terms[1]]) == 1
            )

        variables = zip(self.operator.inputs, self.body.inputs, self.body.outputs, strict=True)
        return [place for place, variable in enumerate(variables) if counts(*variable)]

    def _operands(self, number: int, kind: str, count: int) -> Sequence[int]:
        """Empty unless the body makes this tensor with such an operator."""
        maker = self.makers.get(number)
        return maker.inputs if maker and maker.kind == kind and len(maker.inputs) == count else ()

    def _new_row(self, place: int, steps: int) -> int | None:
        """If this variable is a list that gets a row in every step."""
        parts = self._operands(self.body.outputs[place], "CONCATENATION", 3)
        head = parts and self._operands(parts[0], "SLICE", 3)
        size = head and self._operands(head[2], "CONCATENATION", 2)
        index = size and self._operands(size[0], "RESHAPE", 2)
        counted = index and index[0] in [self.body.inputs[each] for each in self._counters()]
        filled = self.tensors[self.operator.inputs[place]].shape[:1] == (steps,)
        return parts[1] if counted and filled and head[0] == self.body.inputs[place] else None

    def written_out(self, steps: int) -> list[tflite.Operator]:
        body, tensors, operators = self.body, self.tensors, []
        lists = {place: row for place in range(len(body.inputs)) if (row := self._new_row(place, steps)) is not None}
        rows: dict[int, list[int]] = {place: [] for place in lists}
        # All steps share the body's constants.
        shared = {number: len(tensors) + number for number in range(len(body.tensors))} | {tflite.ABSENT: tflite.ABSENT}
        tensors += body.tensors
        variables = self.operator.inputs
        for _ in range(steps):
            numbers = dict(zip(body.inputs, variables, strict=True))
            for operator in body.operators:
                inputs = tuple(numbers.get(number, shared[number]) for number in operator.inputs)
                outputs = tuple(range(len(tensors), len(tensors) + len(operator.outputs)))
                tensors += (body.tensors[number] for number in operator.outputs)
                numbers.update(zip(operator.outputs, outputs, strict=True))
                operators.append(replace(operator, inputs=inputs, outputs=outputs))
            variables = tuple(numbers.get(number, shared[number]) for number in body.outputs)
            for place, row in lists.items():
                rows[place].append(numbers.get(row, shared[row]))
        # Nothing reads the joins that filled a list, so they are dropped with the other dead operators.
        for place, result in enumerate(self.operator.outputs):
            operators.append(tflite.Operator("CONCATENATION", tuple(rows.get(place, [variables[place]])), (result,)))
        return operators


def _integer(tensor: tflite.Tensor) -> int | None:
    return (
        int(tensor.data.item())
        if tensor.type == "int32" and tensor.data is not None and tensor.data.size == 1
        else None
    )
