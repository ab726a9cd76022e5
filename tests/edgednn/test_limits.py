"""Small files that ask for huge work, or for what lies outside them, are refused before anything is allocated."""

import io
import json
import tracemalloc
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from PIL import Image

import edgednn
import firmware_sim
from edgednn import EdgeDNNError, limits, manifest, recognition
from edgednn.data import open_dataset, read_labels
from edgednn.data.annotations import read_voc
from edgednn.data.images import open_image
from edgednn.data.recordings.collection import read_recordings
from edgednn.inputs.base import Input
from edgednn.inputs.signals.front_end import FrontEnd
from edgednn.options import Options
from edgednn.outputs.base import Output
from edgednn.readers import read
from edgednn.records import from_plain
from firmware_sim import FirmwareError
from firmware_sim.formats.tflite import Quantization
from tests.support import fuzz_seeds, onnx_models, recordings, tflite_models
from tests.support.converted import line
from tests.support.datasets import feature_spec, image_spec, plain_image, voc, write

SMALL, LARGE = [1, 3, 8, 8], [1, 3, 1000, 1000]


@contextmanager
def refused(words):
    tracemalloc.start()
    try:
        with pytest.raises((EdgeDNNError, FirmwareError), match=words):
            yield
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def repeated(count, layer):
    return reduce(lambda x, _: layer(x), range(count), "x")


@pytest.mark.parametrize(
    ("shape", "build", "words"),
    [
        ([1, 3, 2000, 2000], lambda m: m.Relu("x"), "input values"),
        (SMALL, lambda m: m.Conv("x", m.weights(2, 3, 3, 3), dilations=[2000] * 2, pads=[2000] * 4), "one layer"),
        (SMALL, lambda m: m.Conv("x", m.weights(2, 3, 1, 1), strides=[2**62] * 2), "stride"),
        (SMALL, lambda m: m.AveragePool("x", kernel_shape=[999] * 2, pads=[499] * 4), "positions"),
        (SMALL, lambda m: m.Pad("x", [0, 0, 2000, 2000] * 2), "one layer"),
        (SMALL, lambda m: m.Resize("x", "", [1.0, 1, 500, 500]), "one layer"),
        (LARGE, lambda m: repeated(50, m.Sigmoid), "all layers"),
        (LARGE, lambda m: m.AveragePool("x", kernel_shape=[200] * 2), "operations"),
        (LARGE, lambda m: m.Conv("x", m.weights(1, 3, 99, 99)), "operations"),
    ],
)
@pytest.mark.parametrize("command", [edgednn.inspect, edgednn.convert], ids=["inspect", "convert"])
def test_a_small_source_cannot_ask_for_huge_work(tmp_path, monkeypatch, command, shape, build, words):
    monkeypatch.chdir(tmp_path)
    model = onnx_models.Builder(shape)
    path = model.save(tmp_path, build(model))
    with refused(words):
        command(path)


@pytest.mark.parametrize(("limit", "words"), [("TOTAL_WEIGHTS", "weights, most at"), ("FILE_BYTES", "constants")])
def test_shared_weights_count_at_every_use(tmp_path, monkeypatch, limit, words):
    model = onnx_models.Builder([1, 32])
    weights = model.Identity(model.weights(32, 32))
    path = model.save(tmp_path, repeated(50, lambda x: model.MatMul(x, weights)))
    monkeypatch.setattr(limits, limit, 20_000)
    with refused(words):
        read(path)


@pytest.mark.parametrize("kind", ["CONV_2D", "AVERAGE_POOL_2D"])
def test_a_compiled_tflite_cannot_ask_for_huge_work(kind):
    qparams, shape = Quantization.of(0.1), (1, 1000, 1000, 1)
    model = tflite_models.Builder(shape, type="int8", qparams=qparams)
    weights = [model.constant(np.ones((1, 200, 200, 1), np.int8), qparams)] * (kind == "CONV_2D")
    y = getattr(model, kind)(
        model.x, *weights, type="int8", qparams=qparams, padding="SAME", filter_h=200, filter_w=200
    )
    model.tensors[-1] = replace(model.tensors[-1], shape=shape)
    with refused("operations"):
        firmware_sim.load(model.dumps(y))


def test_global_pooling_has_no_limit_on_its_window(tmp_path):
    model = onnx_models.Builder([1, 1, 480, 640])
    assert read(model.save(tmp_path, model.GlobalAveragePool("x"))).graph.outputs[0].size == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("weight", "value", "layer"), [(1e30, 1, "dense"), (1, -1e30, "x")])
def test_values_whose_squares_overflow_are_traced_to_their_layer(tmp_path, weight, value, layer):
    model = onnx_models.Builder([1, 1])
    path = model.save(tmp_path, model.Gemm("x", [[float(weight)]], name="dense"))
    with pytest.raises(EdgeDNNError, match=f"layer '{layer}'.*too large"):
        edgednn.convert(path, np.array([[0.5], [value]], np.float32), tmp_path)


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"\n<!DOCTYPE html>", "web page"), (b"version https://git-lfs", "git lfs pull"), (b"\xff" * 99, "blank flash")],
)
def test_what_came_in_place_of_a_kmodel_is_named(content, words):
    with refused(words):
        firmware_sim.load(content)


def archive(path, method, members):
    with zipfile.ZipFile(path, "w", method) as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return path


def test_compression_that_zipfile_does_not_bound_is_refused(tmp_path):
    with refused("unusual way"):
        firmware_sim.load(archive(tmp_path / "m.kfpkg", zipfile.ZIP_BZIP2, {"flash-list.json": "{}"}))
    with refused("compressed in a way"):
        open_dataset(archive(tmp_path / "data.npz", zipfile.ZIP_BZIP2, {"x.npy": ""}))


def test_arrays_that_unpack_to_far_more_than_the_model_takes(tmp_path, monkeypatch):
    path, zeros = tmp_path / "data.npz", np.zeros((8, 2**22), np.uint8)
    np.savez_compressed(path, x=zeros)
    with refused("the model takes"):
        open_dataset(path).load(feature_spec(4))
    archive(path, zipfile.ZIP_DEFLATED, {"x.npy": b"\x93NUMPY\2\0\xff\xff\xff\x7f" + zeros.tobytes()})
    with refused("header"):
        open_dataset(path)
    np.savez_compressed(path, x=zeros.T)
    monkeypatch.setattr(limits, "FILE_BYTES", 2**20)
    first = open_dataset(path).subset([0])
    with refused("Fortran order"):
        first.load(feature_spec(8))


def test_labels_that_are_not_text(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones((2, 3)), y=np.array([65, 2**31], np.uint32).view("U1"))
    with refused("not text"):
        open_dataset(tmp_path / "data.npz")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_entities(tmp_path, encoding):
    text = '<!DOCTYPE annotation [<!ENTITY name "cat">]>' + voc(("&name;", 1, 1, 9, 9))
    with refused("entities"):
        read_voc(write(tmp_path / "a.xml", text.encode(encoding)), tmp_path / "a.png")


def test_annotations_cannot_name_images_outside_their_folder(tmp_path):
    outside = plain_image(tmp_path / "outside.png")
    named = f"<annotation><filename>../../outside.png</filename><path>{outside}</path>"
    write(tmp_path / "voc/Annotations/a.xml", voc(("cat", 1, 1, 9, 9)).replace("<annotation>", named))
    write(tmp_path / "yolo/labels/a.txt", "0 0.5 0.5 0.2 0.2")
    write(tmp_path / "yolo/data.yaml", "path: ..\ntrain: ..\nnames: [cat]\ndownload: !!python/name:os.getcwd ''")
    write(tmp_path / "yolo/train.txt", f"{outside}\n../outside.png")
    for folder in ("voc", "yolo"):
        inside = plain_image(tmp_path / folder / "images" / "a.png")
        dataset = open_dataset(tmp_path / folder)
        assert ([dataset.name(n) for n in range(len(dataset))], dataset.classes) == ([str(inside)], ("cat",))


def test_long_texts_and_thin_images(tmp_path, monkeypatch):
    with refused("larger than 1 MiB"):
        read_voc(write(tmp_path / "a.xml", voc() + " " * 2**20), tmp_path / "a.png")
    monkeypatch.setattr(limits, "TABLE_LINE_BYTES", 2**20)
    with refused("a line of more than"):
        open_dataset(write(tmp_path / "data.csv", "1," * 2**20))
    content = io.BytesIO()
    Image.new("1", (10**5, 1)).save(content, "PNG")
    with refused("a side of"):
        open_image(write(tmp_path / "thin.png", content.getvalue()), (0, 0, 0))


def test_what_a_manifest_can_have_us_read(tmp_path, monkeypatch):
    path = line(tmp_path)
    document = json.loads(path.read_bytes())
    source = manifest.read(path).source
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    assert not source.describes(tmp_path / source.path)
    document["compiled"][0]["file"]["path"] = "../model.kmodel"
    with refused("does not lie beside"):
        edgednn.load(write(path, json.dumps(document)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_samples_at_the_end_of_float32_saturate_or_are_refused(tmp_path):
    model = edgednn.load(line(tmp_path), "tflite")
    np.testing.assert_array_equal(*model.predict(np.array([[3e38], [1e6]], np.float32))[0])
    with pytest.raises(EdgeDNNError, match="holds floats"):
        open_dataset(np.full((1, 2, 2, 1), 3e38, np.float32)).load(image_spec(2, 2, 1))


@pytest.mark.parametrize("opener", [open_dataset, edgednn.inspect], ids=["dataset", "model"])
def test_what_a_zip_can_claim(tmp_path, monkeypatch, opener):
    monkeypatch.setattr(limits, "ARCHIVE_FILES", 2)
    for number, (method, members, words) in enumerate(
        [
            (zipfile.ZIP_BZIP2, {"m.onnx": ""}, "unusual way"),
            (zipfile.ZIP_STORED, {"a/" * 1500 + "m.onnx": ""}, "32 deep"),
            (zipfile.ZIP_STORED, dict.fromkeys(("m.onnx", "a", "b"), ""), "2 files"),
        ]
    ):
        with refused(words):
            opener(archive(tmp_path / f"{number}.zip", method, members))


def test_a_member_is_unpacked_no_further_than_it_claims(tmp_path):
    content = bytearray(archive(tmp_path / "m.zip", zipfile.ZIP_DEFLATED, {"m.onnx": bytes(2**25)}).read_bytes())
    size = content.index(b"PK\1\2") + 24
    content[size : size + 4] = (100).to_bytes(4, "little")
    with refused("Cannot unpack"):
        edgednn.inspect(write(tmp_path / "m.zip", bytes(content)))


def test_a_damaged_model_in_a_zip_goes_by_the_zips_name(tmp_path):
    with refused(r"export\.zip is empty"):
        edgednn.inspect(archive(tmp_path / "export.zip", zipfile.ZIP_STORED, {"m.onnx": ""}))


def test_yaml_aliases(tmp_path):
    levels = "".join(f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}]\n" for n in range(60))
    with refused("aliases"):
        read_labels(write(tmp_path / "a.yaml", f"l0: &l0 {'x' * 999}\n{levels}names: {{cat: *l60}}"))
    assert read_labels(write(tmp_path / "b.yaml", "mine: &mine [cat, dog]\nnames: *mine")) == ("cat", "dog")


def test_options_of_the_post_processing_operator_that_are_not_needed_stay_unread(tmp_path):
    settings = fuzz_seeds.flexbuffer(fuzz_seeds.POST_PROCESS | {"unread": "abc"}).replace(b"abc", b"\xff" * 3)
    known = recognition.read(write(tmp_path / "m.tflite", fuzz_seeds.post_processed_ssd(settings)), Options())[1]
    assert (known.output.family, known.output.classes) == ("SSD", 2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("scales", [{"y_scale": 20.0}, {"w_scale": 1e-8, "h_scale": 1e-8}])
def test_scales_that_no_head_has_are_not_taken_for_others(tmp_path, scales):
    content = fuzz_seeds.post_processed_ssd(fuzz_seeds.flexbuffer(fuzz_seeds.POST_PROCESS | scales))
    with refused("Detection_PostProcess"):
        recognition.read(write(tmp_path / "m.tflite", content), Options())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_what_a_recording_can_claim(tmp_path):
    flac = bytearray(recordings.write_sound(tmp_path / "a.flac", recordings.beep(400)).read_bytes())
    flac[22:26] = b"\xff" * 4  # the number of samples
    loud = np.full((99, 2), 3e38)
    for path, words in [
        (write(tmp_path / "long.flac", bytes(flac)), "24 hours"),
        (recordings.write_sound(tmp_path / "fast.wav", np.zeros(99), 2**30), "768,000"),
        (recordings.write_sound(tmp_path / "loud.wav", loud, subtype="FLOAT"), "far beyond"),
        (recordings.write_log(tmp_path / "a.csv", np.eye(99, 3) * 1e30), "line 2, column 'ax'.*beyond"),
    ]:
        with refused(words):
            read_recordings(path)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_front_end_that_overflows():
    with pytest.raises(ValueError, match="fit a float32"):
        FrontEnd(16, 8, 2, std=(1e-45,))
    with refused("overflows"):
        FrontEnd(16, 8, 2, gain=1e15)(np.eye(32)[None, :, 8:9] * 1e9)


@pytest.mark.parametrize(
    ("images", "points", "words"), [(["a.png"], 1025, "1,024 points"), (["a.png", "b.png"], 0, "the same id")]
)
def test_what_coco_labels_can_claim(tmp_path, images, points, words):
    marked = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2], "keypoints": [0] * 3 * points}
    listed = [{"id": 1, "file_name": plain_image(tmp_path / name).name} for name in images]
    document = {"images": listed, "annotations": [marked], "categories": [{"id": 1, "name": "cat"}]}
    with refused(words):
        open_dataset(write(tmp_path / "labels.json", json.dumps(document)))


@pytest.mark.parametrize(
    ("kind", "document", "words"),
    [
        (Output, {"kind": "mask", "name": "y", "shape": [4, 4, 2], "enlarged": [10**5] * 2}, "pixels"),
        (Input, {"kind": "sound", "shape": [8], "length": 8, "rate": 10**12}, "rate"),
        (Input, {"kind": "motion", "shape": [2**24], "length": 2**24}, "window"),
    ],
)
def test_what_a_manifest_can_have_us_allocate(kind, document, words):
    with pytest.raises((EdgeDNNError, ValueError), match=words):
        from_plain(kind, document)
