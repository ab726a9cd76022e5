"""What tools/fuzz.py damages, and the commands that it then gives each file to.

A target takes the folder of sound files and a random generator, writes one damaged file into the current folder, and
returns the commands to run.
"""

import io
import json
import random
import re
import shutil
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import onnx
from google.protobuf import json_format
from PIL import Image

import edgednn
from edgednn import readers
from edgednn.training.job import prepare_job, read_request
from edgednn.training.recipe import to_toml
from firmware_sim.formats import kfpkg, kmodel_v3, kmodel_v4, tflite
from tests.support import (
    converted,
    keras_networks,
    kmodels,
    micro_cases,
    onnx_models,
    tflite_models,
    training,
    v4_cases,
)
from tests.support.damage import damage, mutate
from tests.support.datasets import write

# The words of a command line, or a call that stands in for one.
Command = list[Any] | Callable[[], object]
Target = Callable[[Path, random.Random], list[Command]]

_KERAS_SEEDS = 12
_LARGEST_SAMPLE = 2**22


def make_seeds(seeds: Path) -> None:
    """Small sound files of every kind."""
    import keras
    import tf_keras

    for name in ("colours", "line", "detector", "keras", "compiled"):
        (seeds / name).mkdir()
    converted.colour_classifier(seeds / "colours")
    converted.line(seeds / "line")
    converted.cell_detector(seeds / "detector")
    write(seeds / "varied" / "model.onnx", onnx_models.varied_model())
    write(seeds / "varied" / "model.tflite", _float_tflite())
    for seed in range(_KERAS_SEEDS):
        case = keras_networks.generate(tf_keras if seed % 3 == 0 else keras, seed)
        path = case.save(seeds / "keras" / f"{seed}{'.keras' if seed % 2 else '.h5'}")
        edgednn.convert(path, case.samples(8), seeds / "compiled", force=True)
    for kind in micro_cases.BUILDERS:
        write(seeds / "compiled" / f"{kind}.tflite", tflite.dumps(micro_cases.random_model(kind, 0)))
    for seed in range(6):
        model = kmodels.random_v3(np.random.default_rng(seed))
        write(seeds / "compiled" / f"v3-{seed}.kmodel", kmodel_v3.dumps(model))
    for number, v4_case in enumerate(v4_cases.CASES):
        write(seeds / "compiled" / f"v4-{number}.kmodel", v4_case.data)
    training.shapes(seeds / "voc", 3)
    training.stripes(seeds / "stripes", (("across", 6), ("down", 6)))


def _float_tflite() -> bytes:
    m = tflite_models.Builder([1, 8, 8, 3])
    x = m.CONV_2D(m.PAD(m.x, [[0, 0], [1, 1], [1, 1], [0, 0]]), m.weights(4, 3, 3, 3), m.weights(4), activation="RELU")
    x = m.ADD(x, m.DEPTHWISE_CONV_2D(x, m.weights(1, 3, 3, 4), m.weights(4), padding="SAME"))
    x = m.RESIZE_BILINEAR(m.MAX_POOL_2D(x, filter_h=2, filter_w=2, stride_h=2, stride_w=2), [6, 6])
    return m.dumps(m.SOFTMAX(m.FULLY_CONNECTED(m.MEAN(x, [1, 2]), m.weights(3, 4), m.weights(3))))


def _one_of(seeds: Path, pattern: str, rng: random.Random) -> Path:
    return rng.choice(sorted(seeds.glob(pattern)))


def _mutated(document: Any, rng: random.Random) -> Any:
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        document = mutate(document, rng)
    return document


def _mutated_json(text: str | bytes, rng: random.Random) -> str:
    return json.dumps(_mutated(json.loads(text), rng))


def _with_member(archive: bytes, name: str, change: Callable[[bytes], str | bytes]) -> bytes:
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return result.getvalue()


def _save_samples(shape: tuple[int, ...], count: int, pixels: bool = False) -> None:
    if np.prod(shape) <= _LARGEST_SAMPLE:
        samples = np.random.default_rng(0).random((count, *shape), np.float32)
        np.save("samples.npy", (samples * 256).astype(np.uint8) if pixels else samples)


def _save_samples_for(model: Path) -> None:
    spec = edgednn.load(model).input
    _save_samples(spec.image_shape or spec.source_shape, 2, pixels=bool(spec.image_shape))


def _as_source(path: Path, rng: random.Random) -> list[Command]:
    def save_samples() -> None:
        source = readers.read(path)
        *others, channels = source.graph.input.shape
        _save_samples((channels, *others) if source.channels_first else (*others, channels), 8)

    convert = ["convert", path, "--data", "samples.npy", "-o", "out"]
    verify = partial(edgednn.verify, "out", "samples.npy", native=False)
    return [save_samples, *rng.choice(([["inspect", path]], [convert, ["run", "samples.npy", "-m", "out"], verify]))]


def _as_compiled(path: Path, rng: random.Random) -> list[Command]:
    last = ["export", path, "-o", "out"] if path.suffix == ".tflite" else ["deploy", path, "--sd", "."]
    run = ["run", "samples.npy", "-m", path, *rng.choice(([], ["--json"]))]
    return [["inspect", path], partial(_save_samples_for, path), run, last]


def keras_config(seeds: Path, rng: random.Random) -> list[Command]:
    path = Path(shutil.copy(_one_of(seeds, "keras/*", rng), "."))
    if path.suffix == ".keras":
        write(path, _with_member(path.read_bytes(), "config.json", partial(_mutated_json, rng=rng)))
    else:
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = _mutated_json(file.attrs["model_config"], rng)
    return _as_source(path, rng)


def keras_container(seeds: Path, rng: random.Random) -> list[Command]:
    seed = _one_of(seeds, "keras/*", rng)
    if seed.suffix == ".keras" and rng.random() < 0.7:
        content = _with_member(seed.read_bytes(), "model.weights.h5", partial(damage, rng=rng))
    else:
        content = damage(seed.read_bytes(), rng)
    return _as_source(write(Path(seed.name), content), rng)


def onnx_model(seeds: Path, rng: random.Random) -> list[Command]:
    model = onnx.load(_one_of(seeds, "*/model.onnx", rng))
    if rng.random() < 0.2:
        return _as_source(write(Path("model.onnx"), damage(model.SerializeToString(), rng)), rng)
    if rng.random() < 0.4:
        constants = _mutated(list(map(onnx.numpy_helper.to_array, model.graph.initializer)), rng)
        for tensor, values in zip(model.graph.initializer, constants, strict=True):
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    else:
        # Protobuf's JSON has 64-bit numbers as text.
        plain = json.loads(re.sub(r'"(-?\d+)"', r"\1", json_format.MessageToJson(model)))
        model = json_format.ParseDict(_mutated(plain, rng), onnx.ModelProto())
    return _as_source(write(Path("model.onnx"), model.SerializeToString()), rng)


def _compiled(codec: Any, pattern: str, use: Any, seeds: Path, rng: random.Random) -> list[Command]:
    seed = _one_of(seeds, pattern, rng)
    sound = codec.loads(seed.read_bytes())
    content = damage(seed.read_bytes(), rng) if rng.random() < 0.3 else codec.dumps(_mutated(sound, rng))
    return use(write(Path(f"model{seed.suffix}"), content), rng)


def package(seeds: Path, rng: random.Random) -> list[Command]:
    sound = kfpkg.dumps([kfpkg.Entry(0x300000, "m.kmodel", (seeds / "line" / "model.kmodel").read_bytes())])
    listed = partial(_with_member, sound, "flash-list.json", partial(_mutated_json, rng=rng))
    return _as_compiled(write(Path("model.kfpkg"), rng.choice((listed, partial(damage, sound, rng)))()), rng)


def manifest(seeds: Path, rng: random.Random) -> list[Command]:
    name = rng.choice(("colours", "line", "detector"))
    path = Path(shutil.copytree(seeds / name, "set", dirs_exist_ok=True), "model.edgednn.json")
    _save_samples(edgednn.load(path).input.source_shape, 4)
    write(path, damage(path.read_bytes(), rng) if rng.random() < 0.1 else _mutated_json(path.read_bytes(), rng))
    others = [["export", path, "-o", "out"], ["deploy", path, "--sd", "."], ["inspect", path]]
    others.append(partial(edgednn.verify, path, "samples.npy", native=False))
    return [["run", "samples.npy", "-m", path, "--target", rng.choice(("k210", "tflite"))], rng.choice(others)]


def recipe(seeds: Path, rng: random.Random) -> list[Command]:
    """As far as the divided data: training itself would take the campaign's whole time."""
    task, data = rng.choice((("classify", "stripes"), ("detect", "voc")))
    sound = prepare_job({"task": task, "data": {"path": str(seeds / data)}}, seeds / data, seeds).recipe
    text = to_toml(_mutated(sound, rng)).encode() if rng.random() < 0.7 else damage(to_toml(sound).encode(), rng)
    path = write(Path("recipe.toml"), text)
    return [lambda: prepare_job(*read_request(path, None, {}))]


def _as_data(path: Path, converted_set: Path, rng: random.Random) -> list[Command]:
    verify = partial(edgednn.verify, converted_set, path, native=False)
    convert = ["convert", converted_set / "model.onnx", "--data", path, "-o", "out", "--target", "tflite"]
    choices = [["run", path, "-m", converted_set], verify, convert, partial(prepare_job, {}, path, Path())]
    return rng.sample(choices, 2)


def annotations(seeds: Path, rng: random.Random) -> list[Command]:
    folder = Path(shutil.copytree(seeds / "voc", "data"))
    if rng.random() < 0.5:
        shutil.rmtree(folder / "Annotations")
        write(folder / "data.yaml", "path: ..\nnames:\n  0: lamp\n")
        for number in range(3):
            write(folder / "labels" / f"{number}.txt", "0 0.5 0.5 0.2 0.3\n0 0.1 0.1 0.4 0.1 0.3 0.6\n")
    else:
        for path in folder.glob("*/*.xml"):
            write(path, re.sub("red|green", "lamp", path.read_text("utf-8")))
    path = rng.choice(sorted(path for path in folder.rglob("*.*") if path.suffix != ".png"))
    write(path, damage(path.read_bytes(), rng))
    return _as_data(folder, seeds / "detector", rng)


def table(seeds: Path, rng: random.Random) -> list[Command]:
    separator = rng.choice(",;\t")
    rows = [f"{x / 2}{separator}{1.5 * x + 10}" for x in range(12)]
    text = "\n".join([f"x{separator}y"] * rng.randrange(2) + rows)
    return _as_data(write(Path("data.csv"), damage(text.encode(), rng)), seeds / "line", rng)


def arrays(seeds: Path, rng: random.Random) -> list[Command]:
    (x, y), content = converted.tinted(6), io.BytesIO()
    x, y = rng.choice((x, np.moveaxis(x / 255, -1, 1))), rng.choice((y, y * 1.0, np.eye(3)[y], y.astype(str)))
    if rng.random() < 0.3:
        np.save(content, x)
        return _as_data(write(Path("data.npy"), damage(content.getvalue(), rng)), seeds / "colours", rng)
    if rng.random() < 0.4:
        np.savez("data.npz", **_mutated({"x": x, "y": y}, rng))
    else:
        rng.choice((np.savez, np.savez_compressed))(content, x=x, y=y)
        member = partial(_with_member, content.getvalue(), rng.choice(("x.npy", "y.npy")), partial(damage, rng=rng))
        write(Path("data.npz"), rng.choice((member, partial(damage, content.getvalue(), rng)))())
    return _as_data(Path("data.npz"), seeds / "colours", rng)


def image(seeds: Path, rng: random.Random) -> list[Command]:
    path = Path(f"image.{rng.choice(('png', 'jpg', 'gif', 'bmp', 'tiff', 'webp', 'ppm'))}")
    Image.fromarray(converted.tinted(1)[0][0]).save(path)
    return [["run", write(path, damage(path.read_bytes(), rng)), "-m", seeds / "colours", "--save", "drawn.png"]]


TARGETS: dict[str, Target] = {
    "keras-config": keras_config,
    "keras-container": keras_container,
    "onnx": onnx_model,
    "tflite-float": partial(_compiled, tflite, "varied/*.tflite", _as_source),
    "tflite-int8": partial(_compiled, tflite, "*/*.tflite", _as_source),
    "tflite-compiled": partial(_compiled, tflite, "*/*.tflite", _as_compiled),
    "kmodel-v3": partial(_compiled, kmodel_v3, "compiled/v3-*.kmodel", _as_compiled),
    "kmodel-converted": partial(_compiled, kmodel_v3, "*/model.kmodel", _as_compiled),
    "kmodel-v4": partial(_compiled, kmodel_v4, "compiled/v4-*.kmodel", _as_compiled),
    "kfpkg": package,
    "manifest": manifest,
    "recipe": recipe,
    "annotations": annotations,
    "table": table,
    "arrays": arrays,
    "image": image,
}
