import tracemalloc

import numpy as np
import pytest

from edgednn.data import open_dataset
from edgednn.errors import EdgeDNNError
from tests.support.damage import survivors
from tests.support.datasets import feature_spec, image_spec

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 4, 5, 3), np.uint8)
SPEC = image_spec(4, 5, 3)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_rows_of_an_archive_come_in_any_order(tmp_path, save, order):
    save(tmp_path / "a.npz", x=np.asarray(PIXELS, order=order), y=np.arange(12) % 3, extra=[1])
    dataset = open_dataset(tmp_path / "a.npz").subset(chosen := [7, 2, 3, 2, 11])
    np.testing.assert_array_equal(dataset.load(SPEC), PIXELS[chosen], strict=True)
    np.testing.assert_array_equal(np.concatenate([batch.x for batch in dataset.batches(SPEC, 3)]), PIXELS[chosen])
    assert (dataset.holds_images, dataset.labels.tolist(), dataset.name(0)[-8:]) == (True, [1, 2, 0, 2, 2], "a.npz[7]")


def test_a_long_file_is_streamed(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((20_000, 32, 32, 3), np.uint8))
    tracemalloc.start()
    count = sum(len(batch.x) for batch in open_dataset(tmp_path / "a.npz").batches(image_spec(32, 32, 3)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20_000
    assert peak < 12e6


@pytest.mark.parametrize(
    "given", [PIXELS[0], PIXELS[:1], PIXELS[0].ravel(), PIXELS[:1].astype(int), PIXELS[0].tolist()]
)
def test_one_image_in_any_form(given):
    np.testing.assert_array_equal(open_dataset(given, input_size=60).load(SPEC), PIXELS[:1], strict=True)


def test_preprocessed_floats_in_the_sources_layout_map_back_to_their_pixels():
    spec = image_spec(4, 5, 3, channels_first=True, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4), bgr=True)
    floats = ((PIXELS[..., ::-1] / 255 - (0.4, 0.5, 0.6)) / (0.2, 0.3, 0.4)).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(open_dataset(floats).load(spec), PIXELS)
    np.testing.assert_allclose(spec.to_source(PIXELS), floats.transpose(0, 2, 3, 1), atol=1e-5)


def test_channels_first_features_become_channels_last():
    x = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_array_equal(open_dataset(x).load(feature_spec(4, 3, channels_first=True)), x.transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("x", "spec", "message"),
    [
        (PIXELS.astype(np.float32), SPEC, "floats from 0 to 255, but this model's preprocessed input goes from 0 to 1"),
        (PIXELS / 255, image_spec(4, 5, 3, input_range=(0, 255)), "goes from 0 to 255"),
        (PIXELS.astype(np.int8), SPEC, "pixels go from 0 to 255"),
        (PIXELS, image_spec(5, 4, 3), r"shape \(4, 5, 3\), but the model takes \(5, 4, 3\)"),
        (np.array([[1, 2], [3, np.nan]]), feature_spec(2), r"\[1\] holds NaN"),
        (np.zeros((0, 2)), feature_spec(2), "no samples"),
        (np.array([["a", "b"]]), feature_spec(2), "not numbers"),
        ([[1, 2], [3]], feature_spec(2), "differ in shape"),
        ((PIXELS, np.arange(11)), SPEC, "12 samples but 11 labels"),
    ],
)
def test_data_that_does_not_suit_the_model_is_refused(x, spec, message):
    with pytest.raises(EdgeDNNError, match=message):
        open_dataset(x).load(spec)


@pytest.mark.parametrize(
    ("y", "labels"),
    [([1, 0], [1, 0]), ([[1.0], [0.0]], [1, 0]), ([[0, 1], [1, 0]], [1, 0]), (["b", "a"], [1, 0]), ([0.5, 1], None)],
)
def test_answers_that_are_classes(y, labels):
    dataset = open_dataset((PIXELS[:2], np.array(y)))
    assert (dataset.labels if labels is None else dataset.labels.tolist()) == labels


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.savez(tmp_path / "a.npz", x=PIXELS[:1], y=np.array([Trap()]))
    with pytest.raises(EdgeDNNError, match="pickled"):
        open_dataset(tmp_path / "a.npz")
    assert not (tmp_path / "sprung").exists()


def test_an_archive_without_x_lists_what_it_has(tmp_path):
    np.savez(tmp_path / "a.npz", images=PIXELS, names=np.arange(12))
    with pytest.raises(EdgeDNNError, match="no array named x, only: images, names"):
        open_dataset(tmp_path / "a.npz")


def test_a_sample_is_balanced_and_always_the_same():
    dataset = open_dataset((np.zeros((1000, 1)), np.repeat([0, 1, 2], [900, 95, 5])))
    assert np.bincount(dataset.sample(45).labels).tolist() == [20, 20, 5]
    assert dataset.sample(45).rows.tolist() == dataset.sample(45).rows.tolist()
    assert len(dataset.sample(5000)) == 1000


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez), ("a.npz", np.savez_compressed)])
def test_damaged_files_are_explained(tmp_path, name, save):
    save(path := tmp_path / name, PIXELS[:2])
    assert 0 < survivors(path, lambda: open_dataset(path, input_size=60).load(SPEC), 400) < 400
