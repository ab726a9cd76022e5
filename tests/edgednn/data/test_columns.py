import numpy as np
import pytest

from edgednn.data import Columns, open_dataset
from edgednn.errors import EdgeDNNError
from tests.support.datasets import feature_spec, table, write

ROWS = np.arange(90)
A, B, C = np.random.default_rng(0).normal(size=(3, len(ROWS))).astype(np.float32)
SORTED, MIXED = ROWS // 30, ROWS % 3
TRAINING = {"needs_answers": True}


def assert_read(path, features, answers, **request):
    dataset = open_dataset(path, **request)
    np.testing.assert_allclose(dataset.load(feature_spec(len(features))), np.transpose(features), rtol=1e-6)
    np.testing.assert_allclose(dataset.targets, np.transpose(answers), rtol=1e-6)
    return dataset


@pytest.mark.parametrize("request_", [TRAINING, {"input_size": 2}], ids=["train", "convert"])
@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("timestamp", MIXED * 16),
        ("Time (s)", ROWS / 50),
        ("uptimeMs", ROWS % 30 * 16),
        ("seconds", ROWS // 4),
        ("PassengerId", ROWS * 7 % 90),
        ("Zeile", ROWS + 1),
        ("when", 1_700_000_000 + ROWS**2),
        ("when", [f"2024-05-01 12:00:{row % 60:02}" for row in ROWS]),
    ],
)
def test_a_clock_or_counter_is_no_feature(tmp_path, heading, values, request_):
    path = table(tmp_path / "a.csv", {heading: values, "a": A, "b": B, "price": C})
    assert assert_read(path, [A, B], C, **request_).columns == Columns(("a", "b"), ("price",))


@pytest.mark.parametrize(
    ("columns", "request_"),
    [
        ({"time": np.abs(A), "b": B}, TRAINING),
        ({"time": ROWS}, TRAINING),
        ({"step": SORTED, "b": B}, TRAINING),
        ({"size": np.sort(A**3), "b": B}, {"input_size": 2}),
        ({"timestamp": ROWS, "b": B}, {"input_size": 2}),
        ({"volts": ROWS / 10, "b": B}, {"columns": Columns(("volts", "b"))}),
    ],
)
def test_features_that_only_resemble_clocks_stay(tmp_path, columns, request_):
    assert_read(table(tmp_path / "a.csv", columns | {"label": C}), list(columns.values()), C, **request_)


@pytest.mark.parametrize("request_", [TRAINING, {"input_size": 2, "output_size": 3}], ids=["train", "convert"])
@pytest.mark.parametrize("labels", [SORTED, MIXED, SORTED + 1])
def test_without_a_header_the_labels_may_be_at_either_end(tmp_path, labels, request_):
    for values in ((labels, A, B), (A, B, labels), (ROWS * 16 + 7, A, B, labels), (ROWS, labels, A, B)):
        assert_read(table(tmp_path / "a.csv", dict(enumerate(values)), header=False), [A, B], labels, **request_)


def test_a_clock_at_the_end_is_not_the_answer(tmp_path):
    assert_read(table(tmp_path / "a.csv", {"a": A, "b": B, "price": C, "time": ROWS}), [A, B], C, **TRAINING)


@pytest.mark.parametrize("features", [{"x": ROWS}, {"time": ROWS / 10}, {"x": ROWS / 10, "b": B}])
def test_a_swept_feature_is_no_clock(tmp_path, features):
    path = table(tmp_path / "a.csv", features | {"y": C})
    assert_read(path, list(features.values()), C, input_size=len(features))


def test_the_hand_gesture_table(corpus):
    dataset = open_dataset(corpus / "zoo/keypoint.csv", input_size=42)
    assert set(dataset.labels.tolist()) == {0, 1, 2}


@pytest.mark.parametrize(
    ("headings", "request_"),
    [
        ("a b y1 y2", TRAINING),
        ("a b target_x target_y", TRAINING),
        ("a b heat cold", {"columns": Columns(answers=("heat", "cold"))}),
        ("d0 d1 next0 next1", {"input_size": 2}),
        ("a b heat cold", {"input_size": 2, "output_size": 2}),
    ],
)
def test_several_columns_of_answers(tmp_path, headings, request_):
    columns = dict(zip(headings.split(), (A, B, C, -C), strict=True))
    assert_read(table(tmp_path / "a.csv", columns), [A, B], [C, -C], **request_)


def test_known_columns_are_found_by_name(tmp_path):
    known = {"input_size": 2, "columns": Columns(("a", "b"), ("price",))}
    assert_read(table(tmp_path / "a.csv", {"Price": C, "B": B, "more": MIXED, " a": A}), [A, B], C, **known)
    for text in ("b,a,price\n1,2,\n", "b,a,more\n1,2,3\n", "2,1\n"):
        dataset = open_dataset(write(tmp_path / "a.csv", text), **known)
        assert (dataset.load(feature_spec(2)).tolist(), dataset.targets) == ([[2, 1]], None)


@pytest.mark.parametrize(
    ("columns", "request_", "message"),
    [
        ({"a": A, "c": C}, {"input_size": 2, "columns": Columns(("a", "b"))}, "no column 'b'"),
        ({"volts": ROWS / 10, "b": B, "label": C}, TRAINING, "rises evenly"),
        ({"volts": ROWS / 10, "b": B, "c": C}, {"input_size": 2}, "rises evenly"),
        ({"d0": A, "d1": B, "next0": C, "next1": C}, TRAINING, "which columns are the answers"),
        ({0: ROWS % 2, 1: A, 2: B}, TRAINING, "either its first column or its last"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, columns, request_, message):
    with pytest.raises(EdgeDNNError, match=message):
        open_dataset(table(tmp_path / "a.csv", columns, header=0 not in columns), **request_)


@pytest.mark.parametrize("batched", [False, True])
def test_answers_to_several_outputs_become_columns(batched):
    x, pair = np.column_stack([A, B, C]), np.column_stack([A, B])
    samples = [(x[row], {"place": pair[row], "size": C[row]}) for row in ROWS]
    dataset = open_dataset((x, {"place": pair, "size": C}) if batched else samples, input_size=3)
    assert dataset.columns.answers == ("place", "place", "size") and (dataset.targets == x).all()
