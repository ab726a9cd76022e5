"""Trains the recipes in models/, and scores each compiled kmodel on data that training never saw.

    python -m tools.bench_training [digits] [detector] [finetuning] [photos] [default_detectors] [-o FOLDER]

They take about an hour and a half of CPU time, and need mlxtend and the scikit-learn that comes with it. The corpus's
MobileNetV2 0.35 stands in for Keras's download, unless --download is given.
"""

import os
import runpy
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image, ImageOps

from edgednn.training import train
from tools.benchmarking import parser, table

MODELS = Path(__file__).resolve().parents[1] / "models"
HEADER = ("run", "trained on", "tested on", "float", "kmodel", "tflite", "kmodel KiB", "CPU s", "wall s", "diagnosis")
SEEDS = (0, 1, 2)
Row = tuple[object, ...]


def measure(title: str, source: Path, output: Path, **settings: Any) -> Row:
    cpu, wall = time.process_time(), time.perf_counter()
    trained = train(source, output, force=True, **settings)
    seconds = round(time.process_time() - cpu), round(time.perf_counter() - wall)
    result = trained.verification
    scores = [
        f"mAP {score.mean_average_precision:.3f}" if score.top1 is None else f"{score.top1:.1f}%"
        for score in (result.float_scores, *(file.scores for file in result.files))
    ]
    size = f"{trained.build.files[0].file_bytes / 1024:.1f}"
    faults = ", ".join(diagnosis.fault for diagnosis in trained.diagnoses) or "none"
    return title, "{} + {}".format(*trained.plan.samples), result.samples, *scores, size, *seconds, faults


def frozen_trunk(title: str, data: Path, corpus: Path) -> Row:
    """As in Teachable Machine, in float: a linear classifier on MobileNetV2 0.35's features of the central square."""
    from sklearn.linear_model import LogisticRegression

    from edgednn.training.backend import keras

    weights = next((corpus / "backbones" / "models").glob("*_0.35_224_no_top.h5"))
    trunk = keras.applications.MobileNetV2((224, 224, 3), 0.35, include_top=False, weights=weights, pooling="avg")

    def features(part: str) -> tuple[Any, list[str]]:
        files = sorted((data / part).glob("*/*"))
        images = [ImageOps.fit(Image.open(file).convert("RGB"), (224, 224), Image.Resampling.LANCZOS) for file in files]
        return trunk.predict(np.array(images, np.float32) / 127.5 - 1, verbose=0), [file.parent.name for file in files]

    (x, y), test = features("train"), features("test")
    score = LogisticRegression(max_iter=1000).fit(x, y).score(*test)
    return title, len(y), len(test[1]), f"{100 * score:.1f}%", *["-"] * (len(HEADER) - 4)


def digits(corpus: Path, output: Path) -> Iterator[Row]:
    runpy.run_path(str(MODELS / "make_data.py"))["write_digits"](output)
    yield measure("digit CNN", MODELS / "digits", output, data=output / "mnist.npz")
    yield measure("784-520-320-240-120-10", MODELS / "digits_mlp", output, data=output / "mnist.npz")


def detector(corpus: Path, output: Path) -> Iterator[Row]:
    yield measure("blood cell detector", MODELS / "blood_cells", output, data=corpus / "data" / "bccd")


def finetuning(corpus: Path, output: Path) -> Iterator[Row]:
    """Photos with and without a person. The test split is small, so each seed draws another."""
    photos = output / "photos"
    for part in ("calib", "test"):
        with np.load(corpus / "data" / f"vww_{part}.npz") as stored:
            for number, (pixels, label) in enumerate(zip(stored["x"], stored["y"], strict=True)):
                folder = photos / ("person" if label else "no person")
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / f"{part}_{number}.png")
    # The same ImageNet weights that Keras would download.
    base = {"model": str(corpus.resolve() / "keras" / "mbnet128_0.25.h5")}
    for seed in SEEDS:
        yield measure(f"photos, fine-tuned, seed {seed}", MODELS / "photos", output, data=photos, base=base, seed=seed)
        yield measure(f"photos, from scratch, seed {seed}", photos, output, name="scratch", seed=seed, base="none")


def photos(corpus: Path, output: Path) -> Iterator[Row]:
    """Four classes, with no recipe. Each seed takes another ten photos of each."""
    data = corpus / "data" / "photos4"
    yield frozen_trunk("30 a class, frozen trunk", data, corpus)
    for seed in SEEDS:
        few = output / f"ten_{seed}"
        shutil.copytree(data / "test", few / "test", dirs_exist_ok=True)
        for folder in (data / "train").iterdir():
            _copy(sorted(folder.iterdir())[seed::3], few / "train" / folder.name)
        yield measure(f"30 a class, seed {seed}", data, output, seed=seed)
        yield measure(f"10 a class, seed {seed}", few, output, seed=seed)
        yield frozen_trunk(f"10 a class, frozen trunk, seed {seed}", few, corpus)
        yield measure(f"--ram 256k, seed {seed}", data, output, seed=seed, ram=256 * 1024)


def default_detectors(corpus: Path, output: Path) -> Iterator[Row]:
    """Blood cells with no recipe, with and without a base. Of the first 40 images, 6 validate."""
    data, few = corpus / "data" / "bccd", output / "bccd40"
    names = {part: (data / f"ImageSets/Main/{part}.txt").read_text().split() for part in ("train", "test")}
    names |= {"train": names["train"][:34], "val": names["train"][34:40]}
    (lists := few / "ImageSets/Main").mkdir(parents=True, exist_ok=True)
    for part, chosen in names.items():
        (lists / f"{part}.txt").write_text("\n".join(chosen))
        for folder, suffix in (("JPEGImages", ".jpg"), ("Annotations", ".xml")):
            _copy([data / folder / (name + suffix) for name in chosen], few / folder)
    for seed in SEEDS:
        yield measure(f"40 images, seed {seed}", few, output, seed=seed)
        yield measure(f"40 images, --base none, seed {seed}", few, output, seed=seed, base="none")
        yield measure(f"all images, seed {seed}", data, output, seed=seed)


def _copy(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)


def main() -> None:
    benchmarks = {each.__name__: each for each in (digits, detector, finetuning, photos, default_detectors)}
    options = parser(__doc__)
    options.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(benchmarks)}; by default all")
    options.add_argument("-o", "--output", type=Path, help="keep the trained models here")
    options.add_argument("--download", action="store_true", help="let Keras fetch the weights that users get")
    arguments = options.parse_args()
    if unknown := set(arguments.names) - set(benchmarks):
        options.error(f"there is no benchmark {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        if not arguments.download:
            os.environ["KERAS_HOME"] = str(shutil.copytree(arguments.corpus / "backbones", Path(scratch, "keras")))
            stack.enter_context(mock.patch("urllib.request.urlopen", side_effect=OSError("offline")))
        output = arguments.output or Path(scratch)
        output.mkdir(parents=True, exist_ok=True)
        print(table(HEADER, ()), end="")
        for name in arguments.names or benchmarks:
            for row in benchmarks[name](arguments.corpus, output):
                print(table(HEADER, [row]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
