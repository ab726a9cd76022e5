import numpy as np
import pytest

import firmware_sim
from firmware_sim import FirmwareError, k210
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.k210.arithmetic import fused_dot
from tests.support.kmodels import place, v4_of
from tests.support.v4_cases import CASES, SHAPE, Q, X

each_case = pytest.mark.parametrize("case", CASES, ids=[type(case.node).__name__ for case in CASES])
SOURCE, TARGET = place(0, X), place(4096, X)


def test_the_cases_cover_every_opcode():
    assert {type(node) for case in CASES for node in v4.loads(case.data).layers} == set(v4.OPCODES.values())


@each_case
def test_a_node_means_what_its_name_says(case):
    model, other = firmware_sim.load(case.data), case.x[..., ::-1]

    (output,) = model.run(np.concatenate([other, case.x]))
    *_, (replayed,) = (model.run(x) for x in (other, other, case.x))

    np.testing.assert_allclose(output[1], case.expected.ravel(), atol=1e-5, strict=True)
    np.testing.assert_array_equal(replayed[0], output[1], strict=True)


@each_case
def test_an_unwritten_input_byte_is_found_wherever_it_changes_an_output(case):
    file, model = v4.loads(case.data), firmware_sim.load(case.data)
    changed = case.x.copy()
    changed.flat[-1] = 255 - changed.flat[-1] if changed.dtype == np.uint8 else 50
    before, after = model.run(np.concatenate([case.x, changed]))[0]
    # The same model, but the input stops one element early, and only the first or the last output is used.
    short = case.x.ravel()[:-1]
    for element in (0, len(before) - 1):
        output = place(4096 + element * before.itemsize, before[:1])
        data = v4_of(
            *file.layers,
            source=place(0, short),
            shape=(1, 1, 1, short.size),
            outputs=[output],
            constants=file.constants,
        )
        found = any("unwritten" in finding.message for finding in k210.check(data))
        assert found or before[element] == after[element]
        assert not found or element


def test_quantize_rounds_ties_to_even_but_truncates_an_odd_last_element():
    x = np.float32([[[[0.5, 1.5, np.nan, -np.inf, 2.9]]]])
    target = place(64, Q.ravel()[:5])
    data = v4_of(v4.Quantize(place(0, x), target, 0, 1), source=place(0, x), shape=x.shape, outputs=[target])

    assert firmware_sim.load(data).run(x)[0].tolist() == [[0, 2, 255, 0, 2]]


def test_products_are_fused():
    a = np.float32([1 + 2**-12])

    assert fused_dot(a, a, -(1 + 2**-11)) == 2**-24


def test_a_constant_zero_weight_hides_an_unwritten_input():
    weights, short = np.float32([1, 2, 0]), X.ravel()[:2]
    node = v4.MatMul(
        SOURCE, place(0, weights, v4.Memory.CONSTANT), TARGET, a_rows=1, a_cols=3, b_cols=1, clamp=v4.NO_CLAMP, bias=[0]
    )
    parts = {"source": place(0, short), "shape": (1, 1, 1, 2), "outputs": [place(4096, short[:1])]}

    assert k210.check(v4_of(node, **parts, constants=weights.tobytes())) == []
    assert k210.check(v4_of(node, **parts, constants=(weights + 1).tobytes())) != []


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (v4.Unary(SOURCE, TARGET, 10), "10 is no UnaryOp"),
        (v4.Unary(SOURCE, place(2**15, X), v4.UnaryOp.ABS), "main memory, which has"),
        (v4.Softmax(SOURCE, TARGET, 100, 2), "cannot lie in a range of 480 bytes"),
        (v4.Transpose(SOURCE, SOURCE, SHAPE, (0, 2, 3, 1)), "yet to read"),
        (v4.Transpose(SOURCE, TARGET, SHAPE, (0, 2, 2, 1)), "no order"),
        (v4.StridedSlice(SOURCE, TARGET, SHAPE, (0, 0, 0, -1), SHAPE, (1, 1, 1, 1)), "of an axis of 6"),
        (v4.TableLookup1D(SOURCE, SOURCE, TARGET), "wait for ever"),
        (v4.NnilUnaryMethod(SOURCE, TARGET, b"\x03\x40\xa0"), "off its stack"),
        (v4.NnilUnaryMethod(SOURCE, TARGET, b"\x03\x7f"), "unknown instruction 0x7f"),
    ],
)
def test_what_would_hang_or_corrupt_a_board_is_refused(node, cause):
    with pytest.raises(FirmwareError, match=f"layer 0: .*{cause}"):
        firmware_sim.load(v4_of(node, source=SOURCE, shape=SHAPE, outputs=[TARGET]))
