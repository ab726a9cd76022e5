"""What tools/fuzz.py damages, and the commands that it then gives each file to.

A target takes the folder of intact files and a random generator, writes one damaged file into the current folder, and
returns the commands to run.
"""

import io
import json
import random
import re
import shutil
import warnings
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import h5py
import numpy as np
import onnx
import yaml
from google.protobuf import json_format
from PIL import Image

import edgednn
import firmware_sim
from edgednn import readers
from edgednn.cli import main
from edgednn.readers.keras.attachments import attach
from edgednn.training.job import prepare_job, read_request
from edgednn.training.recipe import to_toml
from firmware_sim.emulator.introspection import Builtin
from firmware_sim.formats import kfpkg, kmodel_v3, kmodel_v4, tflite
from tests.support import converted, families, fuzz_seeds, recordings, riscv
from tests.support.c_programs import call
from tests.support.damage import WHOLE_NUMBERS, damage, mutate
from tests.support.datasets import write

# The words of a command line, or a call that stands in for one.
Command = list[Any] | Callable[[], object]
Target = Callable[[Path, random.Random], list[Command]]

_ATTEMPTS = 100
_LARGEST_SAMPLE = 2**22
_ZIP_METHODS = (*(zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) * 4, zipfile.ZIP_LZMA, zipfile.ZIP_BZIP2)
_SOUND_FORMS = [(".wav", subtype) for subtype in ("PCM_16", "PCM_U8", "PCM_24", "FLOAT", "DOUBLE", "IMA_ADPCM")]
_SOUND_FORMS += [(".flac", None), (".flac", None), (".ogg", None), (".ogg", None), (".mp3", None)]
# What converting a set's source again takes.
_OPTIONS = {
    "colours": ["--input-range", "0:1", "--force"],
    "detector": ["--input-range", "0:1", "--anchors", "1,1", "--force"],
    "sound": ["--front-end", recordings.FRONT_END],
    "motion": ["--force"],
}
_CONSOLE, _DMA = 0x38000000, 0x50000000


def is_refused(target: str, number: int, seeds: Path) -> bool:
    """Runs one case in the current folder. Anything that it raises is a fault."""
    commands = _damaged(TARGETS[target], seeds, random.Random(f"{target} {number}"))
    try:
        # NumPy's warnings mean that a wrong number is on its way to the user.
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            for command in commands:
                command() if callable(command) else main(list(map(str, command)), standalone_mode=False)
    except (click.ClickException, edgednn.EdgeDNNError, firmware_sim.FirmwareError) as error:
        if isinstance(error.__cause__, MemoryError) or "bug in edgednn" in str(error):
            raise
        return True
    return False


def _damaged(target: Target, seeds: Path, rng: random.Random) -> list[Command]:
    with warnings.catch_warnings(action="ignore"):
        for _ in range(_ATTEMPTS):
            # A format's writer refuses many mutations, each in its own way.
            with suppress(Exception):
                return target(seeds, rng)
        return target(seeds, rng)


def _one_of(seeds: Path, pattern: str, rng: random.Random) -> Path:
    return rng.choice(sorted(seeds.glob(pattern)))


def _mutated(document: Any, rng: random.Random) -> Any:
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        document = mutate(document, rng)
    return document


def _mutated_json(text: str | bytes, rng: random.Random) -> str:
    return json.dumps(_mutated(json.loads(text), rng))


def _damaged_json(document: Any, rng: random.Random) -> bytes:
    text = json.dumps(document).encode()
    return damage(text, rng) if rng.random() < 0.15 else _mutated_json(text, rng).encode()


def _zipped(members: Mapping[str, bytes], method: int = zipfile.ZIP_DEFLATED, before: bytes = b"") -> bytes:
    result = io.BytesIO(before)
    with zipfile.ZipFile(result, "a") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return result.getvalue()


def _damaged_zip(members: dict[str, bytes], rng: random.Random, before: bytes = b"") -> bytes:
    """In a member's name or content, in the directory at the archive's end, or anywhere."""
    name, method = rng.choice(sorted(members)), rng.choice(_ZIP_METHODS)
    match rng.randrange(4):
        case 0:
            renamed = damage(name.encode(), rng).decode("cp437")
            renamed = rng.choice((renamed, f"../{name}", f"/{name}", f"{name}/", f"{name}/x", "x" * 300 + name))
            return _zipped(members | {renamed: members.pop(name) if rng.randrange(2) else b""}, method, before)
        case 1:
            return _zipped(members | {name: damage(members[name], rng)}, method, before)
        case kind:
            content = _zipped(members, method, before)
            start = content.index(b"PK\1\2", len(before)) if kind == 2 else len(before)
            return content[:start] + damage(content[start:], rng)


def _with_member(archive: bytes, name: str, change: Callable[[bytes], str | bytes]) -> bytes:
    with zipfile.ZipFile(io.BytesIO(archive)) as old:
        members = {member: old.read(member) for member in old.namelist()}
    return _zipped(members | {name: change(members[name])}, zipfile.ZIP_STORED)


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


def keras_config(pattern: str, seeds: Path, rng: random.Random) -> list[Command]:
    path = Path(shutil.copy(_one_of(seeds, pattern, rng), "."))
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


def onnx_model(pattern: str, seeds: Path, rng: random.Random) -> list[Command]:
    model = onnx.load(_one_of(seeds, pattern, rng))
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
    intact = codec.loads(seed.read_bytes())
    content = damage(seed.read_bytes(), rng) if rng.random() < 0.3 else codec.dumps(_mutated(intact, rng))
    return use(write(Path(f"model{seed.suffix}"), content), rng)


def package(seeds: Path, rng: random.Random) -> list[Command]:
    intact = kfpkg.dumps([kfpkg.Entry(0x300000, "m.kmodel", (seeds / "sets/line" / "model.kmodel").read_bytes())])
    listed = partial(_with_member, intact, "flash-list.json", partial(_mutated_json, rng=rng))
    return _as_compiled(write(Path("model.kfpkg"), rng.choice((listed, partial(damage, intact, rng)))()), rng)


def manifest(seeds: Path, rng: random.Random) -> list[Command]:
    intact = _one_of(seeds, "sets/*/*.edgednn.json", rng)
    path = shutil.copytree(intact.parent, Path("set"), ignore=shutil.ignore_patterns("data"), dirs_exist_ok=True)
    path, spec, document = path / intact.name, edgednn.load(intact).input, json.loads(intact.read_bytes())
    _save_samples(spec.sample_shape if spec.windowing else spec.source_shape, 4)
    samples = "samples.npy"
    if spec.windowing and rng.random() < 0.7:
        samples = _recording(spec.kind == "sound", rng)
    # Most of a manifest is the layers' places.
    if key := rng.choice(("input", "outputs", "outputs", None)):
        write(path, json.dumps(document | _mutated({key: document[key]}, rng)))
    else:
        write(path, _damaged_json(document, rng))
    run = ["run", samples, "-m", path, "--target", rng.choice(("k210", "tflite"))]
    verify = partial(edgednn.verify, path, samples, native=False)
    others = [[run], [[*run, "--json"]], [["deploy", path, "--sd", "."]], [["inspect", path]], [verify]]
    others += [[["export", path, "-o", "out"]], [["export", path, "--standalone", "--name", "net"], _check_c]]
    return rng.choice(others + [[[*run, "--save", "drawn"]]] * bool(spec.image_shape))


def _check_c() -> None:
    call("gcc", "-fsyntax-only", "net.c")


def training_record(seeds: Path, rng: random.Random) -> list[Command]:
    intact = _one_of(seeds, "sets/*/*.calibration.npy", rng)
    shutil.copy(intact, ".")
    path = Path(shutil.copy(_one_of(intact.parent, "*.keras", rng), "."))
    record = json.loads(readers.read(path).attachments["training.json"])
    attach(path, {"training.json": _damaged_json(record, rng)})
    return [["convert", path, "-o", "out"], ["run", intact, "-m", "out"]]


def recipe(seeds: Path, rng: random.Random) -> list[Command]:
    """As far as the divided data: training itself would take the campaign's whole time."""
    task, data = rng.choice((("classify", "stripes"), ("detect", "voc")))
    intact = prepare_job({"task": task, "data": {"path": str(seeds / data)}}, seeds / data, seeds).recipe
    text = to_toml(_mutated(intact, rng)).encode() if rng.random() < 0.7 else damage(to_toml(intact).encode(), rng)
    path = write(Path("recipe.toml"), text)
    return [lambda: prepare_job(*read_request(path, None, {}))]


def _as_data(path: Path, converted_set: Path, rng: random.Random) -> list[Command]:
    verify = partial(edgednn.verify, converted_set, path, native=False)
    convert = ["convert", next(converted_set.glob("*.onnx")), "--data", path, "-o", "out", "--target", "tflite"]
    convert += _OPTIONS.get(converted_set.name, [])
    train = partial(prepare_job, {"data": {"validation": 0, "test": 0}} if rng.randrange(2) else {}, path, Path())
    choices = [["run", path, "-m", converted_set], verify, convert, train]
    return [rng.choice(choices)]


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
    return _as_data(folder, seeds / "sets/detector", rng)


def table(seeds: Path, rng: random.Random) -> list[Command]:
    separator = rng.choice(",;\t")
    rows = [f"{x / 2}{separator}{1.5 * x + 10}" for x in range(12)]
    text = "\n".join([f"x{separator}y"] * rng.randrange(2) + rows)
    return _as_data(write(Path("data.csv"), damage(text.encode(), rng)), seeds / "sets/line", rng)


def arrays(seeds: Path, rng: random.Random) -> list[Command]:
    (x, y), content = converted.tinted(6), io.BytesIO()
    x, y = rng.choice((x, np.moveaxis(x / 255, -1, 1))), rng.choice((y, y * 1.0, np.eye(3)[y], y.astype(str)))
    if rng.random() < 0.3:
        np.save(content, x)
        return _as_data(write(Path("data.npy"), damage(content.getvalue(), rng)), seeds / "sets/colours", rng)
    if rng.random() < 0.4:
        np.savez("data.npz", **_mutated({"x": x, "y": y}, rng))
    else:
        rng.choice((np.savez, np.savez_compressed))(content, x=x, y=y)
        member = partial(_with_member, content.getvalue(), rng.choice(("x.npy", "y.npy")), partial(damage, rng=rng))
        write(Path("data.npz"), rng.choice((member, partial(damage, content.getvalue(), rng)))())
    return _as_data(Path("data.npz"), seeds / "sets/colours", rng)


def image(seeds: Path, rng: random.Random) -> list[Command]:
    path = Path(f"image.{rng.choice(('png', 'jpg', 'gif', 'bmp', 'tiff', 'webp', 'ppm'))}")
    Image.fromarray(converted.tinted(1)[0][0]).save(path)
    return [["run", write(path, damage(path.read_bytes(), rng)), "-m", seeds / "sets/colours", "--save", "drawn.png"]]


def _recording(is_sound: bool, rng: random.Random, stem: str = "recording") -> Path:
    if is_sound:
        suffix, subtype = rng.choice(_SOUND_FORMS)
        rate = rng.choice((8000, 44100))
        samples = recordings.beep(400, rng.choice((0.2, 1)), rate)[:, None].repeat(rng.choice((1, 2)), axis=1)
        return recordings.write_sound(Path(stem + suffix), samples, rate, subtype=subtype)
    rows = recordings.vibration(np.random.default_rng(0), 0.1, rng.choice((16, 48, 400)))
    clock, labels = rng.choice((None, "time_ms", "timestamp", "t")), rng.random() < 0.3
    table = [[clock, "ax", "ay", "az", "label"]]
    table += [[10 * n, *row.round(3).tolist(), ("slow", "fast")[2 * n // len(rows)]] for n, row in enumerate(rows)]
    if rng.random() < 0.5:
        table[1:] = _mutated(table[1:], rng)
    lines = (",".join(map(str, row[not clock : 4 + labels])) for row in table)
    return write(Path(f"{stem}.csv"), "\n".join(lines))


def recording(kind: str, seeds: Path, rng: random.Random) -> list[Command]:
    """Alone, or in a folder among intact ones."""
    data = None
    if rng.random() < 0.3:
        data = shutil.copytree(seeds / "sets" / kind / "data", Path("data"), dirs_exist_ok=True)
    path = _recording(kind == "sound", rng, f"{_one_of(data, '*', rng)}/new" if data else "recording")
    if kind == "sound" and rng.random() < 0.2:
        write(path.with_suffix(".txt"), damage(b"0.000000\t0.100000\tlow\n0.110000\t0.190000\thigh\n", rng))
    elif kind == "sound" or rng.random() < 0.6:
        content = path.read_bytes()
        # A sound's sizes and rate lie in its first bytes.
        head = rng.choice((64, len(content)))
        write(path, damage(content[:head], rng) + content[head:])
    return _as_data(data or path, seeds / "sets" / kind, rng)


def _images(folder: str) -> dict[str, bytes]:
    converted.lit_cell(1, 1).save(content := io.BytesIO(), "PNG")
    return {f"{folder}/{number}.png": content.getvalue() for number in range(3)}


def _folder(files: Mapping[str, bytes]) -> Path:
    for name, content in files.items():
        write(Path("data", name), content)
    return Path("data")


def _coco() -> dict[str, Any]:
    marked = {"category_id": 1, "bbox": [8.0, 8.0, 8.0, 8.0], "iscrowd": 0, "keypoints": [9.0, 9.0, 2, 0, 0, 0]}
    return {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 48, "height": 32} for n in range(3)],
        "annotations": [marked | {"id": n, "image_id": n} for n in range(3)],
        "categories": [{"id": 0, "name": "all"}, {"id": 1, "name": "lamp", "supercategory": "all"}],
    }


def exported_labels(seeds: Path, rng: random.Random) -> list[Command]:
    boxes = [{"label": "lamp", "x": 8, "y": 8, "width": 8.0, "height": 8.0}]
    files = [{"path": f"{n}.png", "category": "training", "label": {"label": "red"}} for n in range(3)]
    name, document, model = rng.choice(
        [
            *[("_annotations.coco.json", _coco(), "detector")] * 3,
            ("info.labels", {"files": files}, "colours"),
            ("info.labels", {"files": [file | {"boundingBoxes": boxes} for file in files]}, "detector"),
            ("bounding_boxes.labels", {"boundingBoxes": {file["path"]: boxes for file in files}}, "detector"),
        ]
    )
    folder = _folder(_images("train") | {f"train/{name}": _damaged_json(document, rng)})
    return _as_data(folder, seeds / "sets" / model, rng)


def data_yaml(seeds: Path, rng: random.Random) -> list[Command]:
    names = rng.choice((["lamp"], {0: "lamp"}))
    settings = {"path": "..", "train": "images/day", "val": ["val.txt"], "names": names, "kpt_shape": [2, 3]}
    text = yaml.safe_dump(_mutated(settings, rng)) if rng.random() < 0.6 else None
    files = _images("images/day") | _images("images/night") | {"val.txt": b"./images/night/1.png\n"}
    for name in [*_images("labels/day"), *_images("labels/night")]:
        files[name.replace("png", "txt")] = b"0 .5 .5 .2 .2 .5 .5 2 0 0 0\n"
    folder = _folder(files | {"data.yaml": text.encode() if text else damage(yaml.safe_dump(settings).encode(), rng)})
    return _as_data(rng.choice((folder, folder / "data.yaml")), seeds / "sets/detector", rng)


def zipped_data(seeds: Path, rng: random.Random) -> list[Command]:
    model = rng.choice(("colours", "detector", "sound", "motion"))
    members = {
        "colours": _images("set/red") | _images("set/green"),
        "detector": _images("train") | {"train/_annotations.coco.json": json.dumps(_coco()).encode()},
    }.get(model)
    folder = seeds / "sets" / model
    members = members or {
        str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.glob("*/*/[0-3].*"))
    }
    return _as_data(write(Path("data.zip"), _damaged_zip(members, rng)), folder, rng)


def _as_described(path: Path, rng: random.Random, *options: object) -> list[Command]:
    """For a model of images whose file tells what it is."""
    Image.fromarray(families.images(1)[0]).save("image.png")
    convert = ["convert", path, "--data", "image.png", "-o", "out", "--target", "tflite", *options]
    last = rng.choice((["run", "image.png", "-m", "out", "--save", "drawn.png"], ["export", "out", "-o", "c"]))
    return rng.choice(([["inspect", path]], [convert, last], [convert, last]))


def teachable_zip(seeds: Path, rng: random.Random) -> list[Command]:
    members = {"export/model.onnx": fuzz_seeds.teachable_onnx(), "export/labels.txt": b"0 Cat\n1 Big dog\n"}
    return _as_described(write(Path("converted.zip"), _damaged_zip(members, rng)), rng)


def onnx_metadata(seeds: Path, rng: random.Random) -> list[Command]:
    m, facts = families.Detector(), {key: str(value) for key, value in _mutated(fuzz_seeds.FACTS, rng).items()}
    if rng.random() < 0.4:
        facts["names"] = damage(str(fuzz_seeds.FACTS["names"]).encode(), rng).decode("latin-1")
    return _as_described(m.write(Path(), [m.Softmax(m.Flatten(m.GlobalAveragePool(m.head(m.fine, 5))))], **facts), rng)


def tflite_metadata(seeds: Path, rng: random.Random) -> list[Command]:
    model, values = tflite.loads((seeds / "varied/model.tflite").read_bytes()), [[127.5] * 3, [127.5]]
    part = rng.choice(("values", "flatbuffer", "facts", "archive"))
    metadata = fuzz_seeds.tflite_metadata(*(_mutated(values, rng) if part == "values" else values))
    metadata = damage(metadata, rng) if part == "flatbuffer" else metadata
    content = tflite.dumps(replace(model, metadata={"TFLITE_METADATA": metadata}))
    members = {"labels.txt": b"red\ngreen\nblue\n"}
    if part == "facts":
        members = {"metadata.json": _damaged_json(fuzz_seeds.FACTS | {"names": dict(enumerate("abc"))}, rng)}
    content = _damaged_zip(members, rng, content) if part == "archive" else _zipped(members, before=content)
    return _as_described(write(Path("model.tflite"), content), rng)


def post_processing(seeds: Path, rng: random.Random) -> list[Command]:
    settings = fuzz_seeds.flexbuffer(fuzz_seeds.POST_PROCESS)
    part = rng.choice(("bytes", "values", "model"))
    if part != "model":
        values = _mutated(fuzz_seeds.POST_PROCESS, rng)
        settings = damage(settings, rng) if part == "bytes" else fuzz_seeds.flexbuffer(values)
    content = fuzz_seeds.post_processed_ssd(settings)
    content = tflite.dumps(_mutated(tflite.loads(content), rng)) if part == "model" else content
    return _as_described(write(Path("model.tflite"), content), rng, "--input-range", "0:1")


def label_file(seeds: Path, rng: random.Random) -> list[Command]:
    names = rng.choice((list(converted.COLOURS), dict(enumerate(converted.COLOURS))))
    name, content = rng.choice(
        [
            ("labels.json", _damaged_json(rng.choice((names, {"id2label": names})), rng)),
            ("labels.yaml", yaml.safe_dump(_mutated({"names": names}, rng)).encode()),
            ("labels.py", f"labels = {_mutated(names, rng)!r}".encode()),
            (
                "labels.txt",
                damage(rng.choice((b"red\ngreen\nblue", b"0 red\n1 green\n2 blue", b"red, green, blue")), rng),
            ),
        ]
    )
    model, labels = seeds / "sets/colours", ("--labels", write(Path(name), content))
    run = ["run", _folder(_images(".")), "-m", model, *labels, "--save", "drawn"]
    export = ["export", model, "--standalone", "--name", "net", *labels]
    return rng.choice(([run], [export, _check_c], [["deploy", model, "--sd", ".", *labels]]))


@cache
def _devices() -> list[int]:
    return sorted(riscv.chip_with().bus.devices)


def _device_writes(rng: random.Random) -> str:
    """Code that sets a few devices' registers to anything, and reads them back."""
    devices, code = rng.sample(_devices(), 2), ""
    for _ in range(rng.choice((4, 30, 120))):
        address = rng.choice((*devices, *devices, _DMA + 0x100, _DMA)) + 4 * rng.randrange(rng.choice((2, 12, 80)))
        value = rng.choice((rng.choice(WHOLE_NUMBERS) % 2**32, rng.getrandbits(32), rng.choice(devices), riscv.RESULTS))
        code += riscv.poke((address, value)) + "lw t1, 0(t0)\n"
    return code


def firmware(seeds: Path, rng: random.Random) -> list[Command]:
    """A program that misuses the devices, or one that prints what MaixPy would, and mixes its answers up."""
    if rng.random() < 0.6:
        code = _device_writes(rng)
    else:
        code = riscv.poke(*((_CONSOLE, byte) for byte in damage(_first_boot(), rng)))
    content = riscv.firmware_of(
        f"csrr t0, mhartid; beq t0, zero, go; park: wfi; j park; go: {code}"
        "li t0, 3000000; li t1, 0; delay: addi t1, t1, 1; bne t0, t1, delay; word 0"
    )
    path = write(Path("firmware.bin"), content)
    if rng.random() < 0.1:
        package = kfpkg.dumps([kfpkg.Entry(0, path.name, content, firmware=True)])
        path = write(path.with_suffix(".kfpkg"), damage(package, rng))
    sim = ["sim", str(write(Path("main.py"), "print(1)")), "--firmware", str(path)]
    # The emulator's patience with a hung program is longer than a case may take.
    return [patch("firmware_sim.emulator.machine._HOST_SECONDS", 1)(lambda: main(sim, standalone_mode=False))]


def _first_boot() -> bytes:
    answers = ["", "False\r\nv0.6.2\r\n", "2000000\r\n500000\r\n"]
    answers += [f"{riscv.RESULTS}\r\n" * len(names.split()) for names in Builtin] + [""] * 4 + ["True\r\n"]
    return ("init end\r\n>>> raw REPL; CTRL-B to exit\r\n>" + "".join(f"OK{text}\4\4>" for text in answers)).encode()


# These need nothing that only TensorFlow can make.
PLAIN_TARGETS: dict[str, Target] = {
    "onnx": partial(onnx_model, "**/model.onnx"),
    "onnx-recurrent": partial(onnx_model, "recurrent/*.onnx"),
    "onnx-metadata": onnx_metadata,
    "tflite-float": partial(_compiled, tflite, "varied/*.tflite", _as_source),
    "tflite-int8": partial(_compiled, tflite, "**/*.tflite", _as_source),
    "tflite-recurrent": partial(_compiled, tflite, "recurrent/*.tflite", _as_source),
    "tflite-metadata": tflite_metadata,
    "tflite-compiled": partial(_compiled, tflite, "**/*.tflite", _as_compiled),
    "post-processing": post_processing,
    "teachable-zip": teachable_zip,
    "kmodel-v3": partial(_compiled, kmodel_v3, "compiled/v3-*.kmodel", _as_compiled),
    "kmodel-converted": partial(_compiled, kmodel_v3, "sets/*/*.kmodel", _as_compiled),
    "kmodel-v4": partial(_compiled, kmodel_v4, "compiled/v4-*.kmodel", _as_compiled),
    "kfpkg": package,
    "firmware": firmware,
    "manifest": manifest,
    "labels": label_file,
    "exported-labels": exported_labels,
    "data-yaml": data_yaml,
    "zipped-data": zipped_data,
    "sound": partial(recording, "sound"),
    "motion": partial(recording, "motion"),
    "table": table,
    "arrays": arrays,
    "image": image,
}
TARGETS: dict[str, Target] = PLAIN_TARGETS | {
    "keras-config": partial(keras_config, "keras/*"),
    "keras-recurrent": partial(keras_config, "recurrent/stack.*"),
    "keras-container": keras_container,
    "training-record": training_record,
    "recipe": recipe,
    "annotations": annotations,
}
