"""Photos start from a pretrained base, with the head fitted first."""

import json
import math
import re
import tomllib
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from edgednn import readers
from edgednn.errors import EdgeDNNError
from edgednn.graph.evaluation import evaluate
from edgednn.pipeline.record import TrainingRecord
from edgednn.training import probe, train
from edgednn.training.backend import keras
from edgednn.training.head_first import HeadFit
from edgednn.training.job import prepare_job, read_request
from edgednn.training.mirroring import harmless_flip
from edgednn.training.rebuilding import rebuild
from edgednn.training.recipe import Recipe, to_toml
from edgednn.training.review import review, wilson_interval
from edgednn.training.saving import prove
from edgednn.training.trunks import DEPTHS, SIZES, WIDTHS, Trunk, fitting_trunks
from firmware_sim.maixpy.hardware import Hardware
from tests.support.converted import cli
from tests.support.datasets import voc, write
from tests.support.deployed import booted
from tests.support.training import arrays, network_for, shapes, stripes

layers = keras.layers
FEW = ("across", 6), ("down", 6)


def weights_name(alpha, side):
    return f"mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{alpha}_{side}_no_top.h5"


def asked(source, **settings):
    return prepare_job(*read_request(source, None, settings))


def small_base(path, side=32):
    """Random edges, which are features enough for stripes."""
    keras.utils.set_random_seed(0)
    trunk = layers.Rescaling(1 / 127.5, -1), layers.Conv2D(24, 3, 2), layers.ReLU(), layers.Conv2D(24, 3), layers.ReLU()
    keras.Sequential([keras.Input((side, side, 3)), *trunk]).save(path)
    return path


@pytest.fixture
def photos(tmp_path):
    return stripes(tmp_path / "photos", FEW, size=80)


def test_without_a_network_it_names_the_file_and_the_other_way(photos, keras_cache):
    with pytest.raises(EdgeDNNError, match="--base none") as raised:
        asked(photos)
    assert f"/{weights_name(1.0, 224)} and put it in {keras_cache}" in str(raised.value)
    assert asked(photos, base="none").recipe.network.widths


def test_the_best_weights_are_downloaded_once(photos, keras_cache, monkeypatch):
    fetched = []

    def download(address, path, *_):
        fetched.append(address.rpartition("/")[2])
        (keras_cache / fetched[-1]).touch()

    monkeypatch.setattr("keras.src.utils.file_utils.urlretrieve", download)
    (keras_cache / weights_name(0.35, 224)).touch()
    jobs = [asked(photos) for _ in range(2)]
    assert fetched == [weights_name(1.0, 224)] == [jobs[0].base.weights.name]
    assert jobs[1].warnings == ()


def test_offline_it_takes_what_is_cached_and_its_recipe_says_so(photos, keras_cache, tmp_path):
    (keras_cache / weights_name(0.35, 224)).touch()
    job = asked(photos, ram=256 * 1024)
    assert (job.recipe.base.alpha, job.input.shape, job.target.name) == (0.35, (112, 112, 3), "tflite")
    assert "For better answers, go online" in job.warnings[0]
    assert prepare_job(tomllib.loads(to_toml(job.recipe)), photos, tmp_path).recipe == job.recipe
    with pytest.raises(EdgeDNNError, match=r"0\.5_224"):
        asked(photos, base={"alpha": 0.5})
    with pytest.raises(EdgeDNNError, match=r"smallest pretrained network .* --base none"):
        asked(photos, ram=32 * 1024)


def test_small_images_and_earlier_recipes_train_as_they_did(photos, tmp_path):
    assert asked(stripes(tmp_path / "small", FEW, size=28)).base is None
    assert asked(photos, network={"widths": [8]}).base is None
    (recipe := tmp_path / "recipe.toml").write_text('[data]\npath = "photos"\n')
    job = asked(recipe)
    assert (job.base, job.input.shape, "version = 2" in job.warnings[0]) == (None, (96, 96, 3), True)
    base = asked(recipe, base={"model": "imagenet"}).recipe.base
    assert (base.family, base.alpha, base.head_first, base.frozen_share) == ("mobilenet", 0.25, False, 0)


def test_a_classifier_on_a_base_sees_the_central_square(photos, keras_cache):
    (keras_cache / weights_name(0.35, 224)).touch()
    assert [asked(photos, **base).recipe.input.fit for base in ({}, {"base": "none"})] == ["crop", "stretch"]


def test_detectors_start_from_the_base_and_earlier_recipes_keep_yolo2(tmp_path, keras_cache):
    (keras_cache / weights_name(0.35, 96)).touch()
    data = shapes(tmp_path / "blocks", 12)
    (recipe := tmp_path / "recipe.toml").write_text('[data]\npath = "blocks"\n')
    jobs = asked(data), asked(data, base="none"), asked(recipe)
    assert [(bool(job.base), job.recipe.network.boxes) for job in jobs] == [
        (True, "anchor_free"),
        (False, "yolo2"),
        (False, "yolo2"),
    ]


def test_a_detector_fits_the_flash_that_its_refusal_names(tmp_path, keras_cache):
    stock = keras.applications.MobileNetV2((96, 96, 3), 0.35, include_top=False, weights=None)
    keras.saving.save_model(stock, keras_cache / weights_name(0.35, 96))
    data = shapes(tmp_path / "blocks", 12)
    with pytest.raises(EdgeDNNError, match="KiB of flash") as raised:
        asked(data, flash=1024)
    least = math.ceil(float(re.findall(r"([\d.]+) KiB of flash", str(raised.value))[0]))
    job = asked(data, flash=least * 1024)
    proof = prove(
        network_for(job).model, TrainingRecord(job.input), job.split.train.samples[:2], job.recipe, job.target
    )
    assert (job.recipe.base.last_layer, proof.verdict.fits) == ("block_10_expand_relu", True)


@pytest.mark.parametrize(
    ("lists", "data", "sizes"),
    [
        ({}, {}, (17, 0, 3)),
        ({"train": 14, "val": 6}, {}, (14, 6, 0)),
        ({"train": 10, "val": 6, "test": 4}, {}, (16, 0, 4)),
        ({"train": 10, "val": 6, "test": 4}, {"validation": 0.2}, (10, 6, 4)),
    ],
)
def test_a_detector_holds_out_one_split_and_learns_from_the_rest(tmp_path, keras_cache, lists, data, sizes):
    (keras_cache / weights_name(0.35, 96)).touch()
    folder, names = shapes(tmp_path / "blocks", 20), map(str, range(20))
    for part, count in lists.items():
        write(folder / "ImageSets" / "Main" / f"{part}.txt", "\n".join(islice(names, count)))
    split = asked(folder, data=data).split
    assert (len(split.train), len(split.validation), len(split.test)) == sizes


def test_rare_classes_of_images_count_equally(tmp_path):
    assert asked(stripes(tmp_path / "rare", (("across", 30), ("down", 7)))).recipe.training.balance
    assert not asked(stripes(tmp_path / "even", FEW)).recipe.training.balance


def test_more_room_never_gives_a_poorer_trunk():
    def best(**room):
        return fitting_trunks(Recipe(**room), 4, list(WIDTHS), SIZES, list(DEPTHS))[0]

    for limit in ("ram", "flash"):
        merits = [best(**{limit: kib * 1024}).merit for kib in (96, 128, 256, 512, 1024, 4096)]
        assert merits == sorted(merits) and merits[0] < merits[-1]
    assert best(board="amigo").merit < best().merit < best(firmware="minimum").merit


def test_mobilenet_v2_gets_its_weights_and_fits_as_estimated(photos, keras_cache, tmp_path):
    stock = keras.applications.MobileNetV2((96, 96, 3), 0.35, include_top=False, weights=None)
    keras.saving.save_model(stock, keras_cache / weights_name(0.35, 96))
    job = asked(photos, ram=200 * 1024, flash=200 * 1024)
    model, base = network_for(job).model, job.recipe.base
    np.testing.assert_array_equal(model.get_layer("block_5_expand").kernel, stock.get_layer("block_5_expand").kernel)
    compiled = prove(model, TrainingRecord(job.input), job.split.train.samples[:2], job.recipe, job.target).compiled
    trunk = Trunk(base.alpha, job.input.shape[:2], base.last_layer)
    assert 0.9 * trunk.arena_bytes < compiled.ram <= trunk.arena_bytes
    assert len(compiled.data) <= trunk.file_bytes(2)


@pytest.mark.parametrize("features", [5, 200])
def test_ridge_is_weighted_least_squares_on_either_side(features):
    generator = np.random.default_rng(features)
    x, truth = generator.normal(3, 2, (2, 20, features)).astype(np.float32), np.eye(4)[np.arange(20) % 4]
    counts, penalties = generator.integers(1, 4, 20), np.array([0.01])
    weighted = probe.ridge(x, truth, counts, penalties)
    repeated = probe.ridge(x.repeat(counts, axis=1), truth.repeat(counts, axis=0), np.ones(counts.sum()), penalties)
    for ours, theirs in zip(weighted, repeated, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_cross_validation_cannot_learn_a_scene_by_heart():
    generator = np.random.default_rng(0)
    scenes = np.arange(200) // 5
    labels, x = scenes % 2, generator.normal(size=(40, 100))[scenes].astype(np.float32)
    scores = [
        np.mean(probe.cross_validate(x[None], np.eye(2)[labels], np.ones(200), folds).probabilities.argmax(1) == labels)
        for folds in (probe.folds_of(labels, groups, 0) for groups in (np.arange(200), scenes))
    ]
    assert scores[0] > 0.95 and scores[1] < 0.7


def test_the_interval_is_wilsons():
    assert wilson_interval(81 / 263, 263) == pytest.approx((25.53, 36.62), abs=0.01)
    assert wilson_interval(1, 20) == pytest.approx((83.89, 100), abs=0.01)


def test_near_copies_do_not_narrow_the_interval(photos):
    split = asked(photos, base="none", data={"validation": 0, "test": 0}).split
    result = review(split.train, np.eye(2)[split.train.dataset.labels], split, "", scenes=np.arange(12) // 3)
    assert (result.samples, result.interval) == (12, wilson_interval(1, 4))


def test_a_mirror_that_swaps_the_classes_is_dropped_unless_stated(tmp_path):
    generator, labels = np.random.default_rng(0), np.arange(40) % 2
    waves = np.sin(
        generator.uniform(0, 6, (40, 1, 1)) + np.arange(32)[:, None] + np.arange(32) * (2 * labels - 1)[:, None, None]
    )
    data = arrays(tmp_path, np.uint8(128 + waves[..., None] * generator.uniform(50, 100, (40, 1, 1, 3))), labels)
    job = asked(data, base=small_base(tmp_path / "base.keras"))
    network = network_for(job)
    assert [HeadFit(job, network, stated).augment.flip for stated in ({}, {"flip": "horizontal"})] == [
        "none",
        "horizontal",
    ]


def test_classes_that_differ_by_place_get_quarters_and_their_recipe_gives_the_same_model(tmp_path):
    generator, labels = np.random.default_rng(0), np.arange(40) % 2
    images = generator.integers(0, 60, (40, 32, 32, 3), np.uint8)
    for image, left, top in zip(images, 6 + 14 * labels, generator.integers(6, 20, 40), strict=True):
        image[top : top + 6, left : left + 6] = generator.integers(150, 256, 3)
    trained = train(arrays(tmp_path, images, labels), tmp_path, base=small_base(tmp_path / "base.keras"))
    recipe = trained.plan.recipe
    assert (recipe.network.head, recipe.augment.flip, trained.review.accuracy) == ("quarters", "none", 100)
    assert [file.scores.top1 for file in trained.verification.files] == [100, 100]
    again = train(trained.recipe_path, tmp_path / "again")
    assert again.build.files[0].path.read_bytes() == trained.build.files[0].path.read_bytes()


def test_a_wrong_label_is_pointed_out(tmp_path):
    data = stripes(tmp_path / "data", (("across", 30), ("<down>", 31)), size=32)
    (data / "<down>/30.png").rename(data / "across/stray.png")
    trained = train(data, tmp_path, base=small_base(tmp_path / "base.keras"), target="tflite")
    result, page = trained.review, trained.review_path.read_text()
    assert (result.samples, result.method, trained.scored_on) == (61, "cross-validation", "training")
    assert result.interval[0] < result.accuracy == pytest.approx(100 * 60 / 61) and "stray.png" in result.advice[0]
    assert "Is the label right?" in page and "<down>" not in page
    assert cli("report", trained.build.manifest_path, "--data", data, "-o", tmp_path, "--no-native").exit_code == 0
    assert "stray.png" in (tmp_path / "data.html").read_text().partition("Wrong in float too")[2]


def test_a_detector_on_a_base_has_an_anchor_free_head(tmp_path):
    keras.utils.set_random_seed(0)
    trunk = [layers.Conv2D(width, 3, 2, "same", activation="relu") for width in (8, 16, 24)]
    head = layers.GlobalAveragePooling2D(), layers.Dense(3)
    keras.Sequential([keras.Input((64, 96, 3)), layers.Rescaling(1 / 255), *trunk, *head]).save(tmp_path / "base.keras")
    settings = {"network": {"widths": [24, 24]}, "training": {"epochs": 25, "learning_rate": 0.02}}
    trained = train(shapes(tmp_path / "blocks"), tmp_path, base=tmp_path / "base.keras", target="k210", **settings)
    assert trained.build.manifest.outputs[0].kind == "boxes"
    assert trained.history.best > 20
    assert trained.plan.recipe.augment.flip in ("horizontal", "both")
    assert trained.verification.files[0].scores.mean_average_precision > 0.8


RAMP = np.tile(np.linspace(20, 250, 24), (24, 1))


@pytest.mark.parametrize(
    ("textures", "flip"),
    [
        ((np.full((24, 24), 120), np.full((24, 24), 250)), "both"),
        ((RAMP.T, RAMP.T[::-1]), "horizontal"),
        ((RAMP, RAMP[:, ::-1]), "none"),
        ((np.full((24, 24), 120), np.full((24, 24), 120)), "none"),
    ],
    ids=["dim and bright", "up and down", "left and right", "no evidence"],
)
def test_a_detector_is_mirrored_only_where_its_classes_stay_the_same(tmp_path, textures, flip):
    random = np.random.default_rng(0)
    (tmp_path / "data/JPEGImages").mkdir(parents=True)
    for index in range(24):
        pixels, (x, y) = np.zeros((48, 48), np.uint8), random.integers(24, size=2)
        pixels[y : y + 24, x : x + 24] = textures[index % 2]
        Image.fromarray(pixels).save(tmp_path / f"data/JPEGImages/{index}.png")
        write(tmp_path / f"data/Annotations/{index}.xml", voc(("ab"[index % 2], x, y, x + 24, y + 24), size=(48, 48)))
    small_base(tmp_path / "base.keras", 48)
    job = asked(tmp_path / "data", base=tmp_path / "base.keras")
    assert harmless_flip(job, network_for(job)) == flip


def test_a_graph_is_rebuilt_as_keras_computes_it(tmp_path):
    keras.utils.set_random_seed(0)
    x = start = keras.Input((13, 14, 3))
    x = layers.Conv2D(4, 3, 2, "same", activation="relu6")(layers.Rescaling(0.5, -1)(x))
    y = layers.LeakyReLU(0.2)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(x)))
    x = layers.Concatenate()([layers.Add()([x, y]), layers.MaxPooling2D(3, 1, "same")(x)])
    x = layers.DepthwiseConv2D(3, depth_multiplier=2)(layers.ZeroPadding2D(((0, 1), (2, 0)))(x))
    model = keras.Model(start, layers.Dense(3, "softmax")(layers.GlobalAveragePooling2D()(x)))
    generator = np.random.default_rng(0)
    model.set_weights([each + generator.uniform(0, 0.2, each.shape) for each in model.get_weights()])
    model.save(tmp_path / "model.h5")
    images = generator.uniform(0, 4, (2, 13, 14, 3)).astype(np.float32)
    np.testing.assert_allclose(rebuild(readers.read(tmp_path / "model.h5").graph)(images), model(images), atol=1e-5)


def test_teachable_machines_file_is_a_base(photos, corpus):
    job = asked(photos, base=corpus / "zoo/teachable/keras_model.h5")
    network, images = network_for(job), job.input.to_source(job.split.train.samples[:1])
    assert (network.reused[-1].name, job.input.preprocessing.input_range) == ("out_relu", (-1, 1))
    expected = evaluate(readers.read(job.base.path, outputs=["out_relu"]).graph, images)[0]
    trunk = keras.Model(network.model.input, network.model.get_layer("average_1").input)
    np.testing.assert_allclose(trunk(images), expected, atol=2e-3)


def test_capture_train_deploy_and_read_the_label(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes = stripes(tmp_path / "scenes", (("across", 9), ("down", 9)), size=32)
    frames = {
        folder.name: [np.asarray(Image.open(path).resize((320, 240))) for path in sorted(folder.iterdir())]
        for folder in scenes.iterdir()
    }
    for name, pictures in frames.items():
        with booted(Hardware(pictures=pictures[:-1])) as board:
            assert cli("capture", f"photos/{name}", "--port", board.port, "--count", 8).exit_code == 0
    result = cli("train", "photos", "--base", small_base(tmp_path / "base.keras"))
    assert "likely" in result.output, result.output
    for name, pictures in frames.items():
        with booted(Hardware(pictures=pictures[-1:])) as board:
            assert json.loads(cli("deploy", "--port", board.port, "--json").stdout)["console"][0].startswith(name)
