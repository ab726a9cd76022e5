"""ONNX's own tests of its operators: each is read rightly, or refused."""

import warnings

import numpy as np
import pytest
from onnx import defs, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from edgednn.errors import EdgeDNNError
from edgednn.graph.simplify import simplify
from edgednn.readers import read
from edgednn.readers.onnx import OPERATORS, attributes, opsets


def with_one_input(case, kept):
    """The case's model, with its other inputs as constants."""
    model, (inputs, _) = type(case.model)(), case.data_sets[0]
    model.CopyFrom(case.model)
    for index, (port, value) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if index != kept:
            tensor = value if hasattr(value, "raw_data") else numpy_helper.from_array(np.asarray(value))
            model.graph.initializer.add().CopyFrom(tensor)
            model.graph.initializer[-1].name = port.name
    return model


def is_right(source, x, expected):
    graph = source.graph
    x = x[None] if x.ndim == len(graph.input.shape) else x
    x = np.moveaxis(x, 1, -1) if source.channels_first else x
    if x.dtype.kind in "iu" and (qparams := graph.input.qparams):
        x = (x.astype(np.float32) + 128 * (x.dtype == np.int8) - qparams.zero_point) * qparams.scale
    if x.shape[1:] != graph.input.shape:
        return False
    for node, plain, simplified, theirs in zip(
        graph.outputs, graph.evaluate(x), simplify(graph).evaluate(x), expected, strict=True
    ):
        tolerance = 1e-2 if theirs.dtype == np.float16 or x.dtype == np.float16 else 1e-3
        for ours in (plain, simplified):
            if theirs.dtype.kind in "iu" and node.qparams:
                codes = np.clip(np.rint(ours / node.qparams.scale) + node.qparams.zero_point, 0, 255)
                ours = codes - 128 * (theirs.dtype == np.int8)
            if ours.size != theirs.size or not np.allclose(ours.ravel(), theirs.ravel(), tolerance, 1e-4, True):
                return False
    return True


def test_backend_node_tests_are_right_or_refused(tmp_path):
    path, right, wrong = tmp_path / "model.onnx", set(), []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for case in collect_testcases(None):
            inputs, expected = case.data_sets[0]
            # An unknown operator is refused by its name alone.
            known = all(node.op_type in OPERATORS for node in case.model.graph.node)
            if not known or any(isinstance(value, list) or value is None for value in inputs):
                continue
            for kept, x in enumerate(inputs):
                path.write_bytes(with_one_input(case, kept).SerializeToString())
                try:
                    source = read(path)
                except EdgeDNNError:
                    continue
                x, *arrays = (numpy_helper.to_array(a) if hasattr(a, "raw_data") else a for a in (x, *expected))
                if is_right(source, x, arrays):
                    right.add(case.name)
                else:
                    wrong.append(f"{case.name}, input {kept}")
    assert not wrong, "; ".join(wrong)
    # Refusing everything is no way to pass.
    assert len(right) > 350


@pytest.mark.parametrize("operator", OPERATORS)
def test_every_attribute_of_the_known_opsets_is_accounted_for(operator):
    known = f"{attributes.READ.get(operator, '')} {attributes.WITHOUT_EFFECT.get(operator, '')}".split()
    opsets_with_it = (opset for opset in range(opsets.OLDEST, opsets.NEWEST + 1) if defs.has(operator, opset))
    defined = {name for opset in opsets_with_it for name in defs.get_schema(operator, opset).attributes}
    assert defined - set(known) <= {"sparse_value", "value_string", "value_strings"}
