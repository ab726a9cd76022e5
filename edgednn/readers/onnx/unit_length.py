"""L2 normalisation, which exporters spell with square roots and divisions that the graph cannot hold one by one."""

from collections.abc import Mapping, Sequence

from edgednn.readers.outline import Key, SourceOp

# The operators from the final one back to x, leaving out any Expand and the floor that guards against zero.
_SPELLINGS = (
    ("Div", "ReduceL2"),
    ("Div", "Sqrt", "ReduceSum", "Mul"),
    ("Mul", "Reciprocal", "Sqrt", "ReduceSum", "Mul"),
)
_LONGEST = 7


def fuse_unit_length(steps: Sequence[SourceOp]) -> list[SourceOp]:
    """Each x / norm(x) becomes an LpNormalization, with the axes and the floor as further operands."""
    producers = {key: step for step in steps for key in step.outputs}
    return [(step.operator in ("Div", "Mul") and _fused(step, producers)) or step for step in steps]


def _fused(last: SourceOp, producers: Mapping[Key, SourceOp]) -> SourceOp | None:
    if len(last.inputs) != 2:
        return None
    x, key = last.inputs
    chain, floor = [last], None
    for _ in range(_LONGEST):
        if key == x or not (step := producers.get(key)) or not step.inputs:
            break
        key, *others = step.inputs
        if step.operator in ("Clip", "Max") and floor is None and others and not any(others[1:]):
            floor = others[0]
        elif step.operator != "Expand":
            chain.append(step)
    if key != x or tuple(step.operator for step in chain) not in _SPELLINGS:
        return None
    (reduction,) = (step for step in chain if step.operator.startswith("Reduce"))
    if chain[-1] is not reduction and chain[-1].inputs != (x, x):
        return None
    axes = (*reduction.inputs, None)[1]
    if axes is None and "axes" not in list(reduction.options):
        return None
    return SourceOp("LpNormalization", last.name, (x, axes, floor), last.outputs, reduction.options)
