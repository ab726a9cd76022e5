"""Every command and Python call on small and large generated inputs, and how cost grows with the work.

python -m tools.bench_commands [commands] [start-up] [calls] [growth] [memory]

Commands are timed as whole processes, with all cores. Peak memory comes from wait4, so this needs Linux. With
EDGEDNN_FIRMWARE set to a folder of firmware images, the emulator is timed too.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import edgednn
from tests.support import recordings
from tools import benchmarking, workloads

MANY = 10_000
# Layers and their width, for kmodels of about 2 KB and 4 MB.
MODELS = {"2 KB": (1, 4), "4 MB": (8, 256)}
FORMATS = {"v3": "v3/model.kmodel", "v4": "v4/model.kmodel", "tflite": "v3/model.tflite"}
RANGE = "--input-range", "0:1", "--force"
BASELINE = sys.executable, "-c", "import numpy, PIL.Image"
EDGEDNN = sys.executable, "-m", "edgednn"


Command = tuple[object, ...]


def cost(*command: object) -> tuple[float, float]:
    """Seconds and megabytes."""
    # A child's peak memory starts at its parent's, so a small process stands between.
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)],
        env=benchmarking.AS_INSTALLED,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    seconds, kilobytes = map(float, done.stdout.split())
    return seconds, kilobytes / 1024


_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


class Inputs:
    """Models and data, each made when it is first needed. A model is a source with its compiled files beside it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def few(self) -> Path:
        return workloads.images(self.folder / "few", MANY // 10)

    @cached_property
    def many(self) -> Path:
        return workloads.images(self.folder / "many", MANY)

    @cached_property
    def classifiers(self) -> dict[Path, dict[str, tuple[float, float]]]:
        """With what it took to convert them."""
        converted = {}
        for size, shape in MODELS.items():
            source = workloads.network(self.folder / size, *shape)
            convert, folder = partial(cost, *EDGEDNN, "convert", source, *RANGE), source.parent
            converted[source] = {
                "convert, both targets": convert("--data", self.few, "-o", folder / "v3"),
                "convert, v4": convert("--target", "k210", "--kmodel-version", 4, "-o", folder / "v4"),
            }
        return converted

    @cached_property
    def detector(self) -> Path:
        source = workloads.detector(self.folder / "detector")
        return _converted(source, self.few, input_range=(0, 1))

    @cached_property
    def listener(self) -> Path:
        (folder := self.folder / "listener").mkdir()
        recordings.beep_listener(folder)
        return folder / "beeps.onnx"

    @cached_property
    def table_reader(self) -> Path:
        source = workloads.perceptron(self.folder / "table reader", workloads.FEATURES)
        return _converted(source, workloads.table(source.with_suffix(".csv"), 1000))

    @cached_property
    def log_reader(self) -> Path:
        source = workloads.perceptron(self.folder / "log reader", 3 * workloads.LOG_WINDOW)
        return _converted(source, workloads.log(source.with_suffix(".csv"), 10_000))


def _converted(source: Path, data: Path, **options: Any) -> Path:
    edgednn.convert(source, data, source.parent, force=True, **options)
    return source


def _kmodel(source: Path) -> Path:
    return source.with_suffix(".kmodel")


def commands(source: Path, inputs: Inputs) -> Iterator[tuple[str, Command]]:
    folder, few, many = source.parent, inputs.few, inputs.many
    kmodel, tflite, card = folder / FORMATS["v3"], folder / FORMATS["tflite"], folder / "card"
    card.mkdir()
    for name, file in FORMATS.items():
        yield f"run {MANY:,} images, {name}", ("run", many, "-m", folder / file)
    yield f"verify {MANY:,} images", ("verify", kmodel, "--data", many)
    yield f"report {MANY // 10:,} images", ("report", kmodel, "--data", few, "-o", folder / "report.html")
    yield "inspect the source", ("inspect", source)
    yield "inspect the kmodel", ("inspect", kmodel)
    yield "export", ("export", tflite, "-o", folder)
    yield "export --standalone", ("export", tflite, "--standalone", "-o", folder / "standalone")
    yield "deploy --sd", ("deploy", kmodel, "--sd", card, "--firmware", "minimum")
    yield (
        "sim, 10 frames",
        ("sim", card / "main.py", "--sd", card, "--camera", few, "--frames", 10, "--firmware", "minimum"),
    )


def command_table(inputs: Inputs) -> str:
    columns = [
        converting | {label: cost(*EDGEDNN, *words) for label, words in commands(source, inputs)}
        for source, converting in inputs.classifiers.items()
    ]
    rows = [[label, *("{:.2f} s, {:.0f} MB".format(*column[label]) for column in columns)] for label in columns[0]]
    return benchmarking.table(["Command", *(f"{name} model" for name in MODELS)], rows)


def start_up_table(inputs: Inputs) -> str:
    folder, image = inputs.folder, inputs.few / "0" / "0.png"
    runs: dict[str, Command] = {"--help": ("--help",), "ops": ("ops",), "demo": ("demo", "-o", folder / "demo")}
    runs["run one image, the demo's model"] = "run", image, "-m", folder / "demo" / "digits.kmodel"
    for size, source in zip(MODELS, inputs.classifiers, strict=True):
        for name, file in FORMATS.items():
            runs[f"run one image, {size} {name}"] = "run", image, "-m", source.parent / file
    runs["run one image, a detector"] = "run", image, "-m", _kmodel(inputs.detector)
    runs["run a second of sound"] = "run", workloads.recording(folder / "second.wav", 1), "-m", _kmodel(inputs.listener)
    runs["run one row of a table"] = "run", workloads.table(folder / "row.csv", 1), "-m", _kmodel(inputs.table_reader)
    processes = {"`import numpy, PIL.Image`": BASELINE} | {label: (*EDGEDNN, *words) for label, words in runs.items()}
    seconds = np.min([[cost(*command)[0] for command in processes.values()] for _ in range(7)], axis=0)
    pairs = zip(processes, seconds, strict=True)
    rows = [[label, f"{1000 * each:.0f}", f"{each / seconds[0]:.2f}x"] for label, each in pairs]
    return benchmarking.table(["Whole process", "ms", "Against the imports"], rows)


def call_table(inputs: Inputs) -> str:
    x, rows = workloads.pixels(MANY), []
    for size, source in zip(MODELS, inputs.classifiers, strict=True):
        for name, file in FORMATS.items():
            path = source.parent / file
            predict = edgednn.load(path).predict
            quick = benchmarking.best_seconds(partial(edgednn.load, path), partial(predict, x[:1]))
            seconds = [*quick, *benchmarking.best_seconds(partial(predict, x), rounds=1)]
            rows.append([f"{size} {name}", f"{path.stat().st_size:,}", *(f"{1000 * each:,.2f}" for each in seconds)])
    return benchmarking.table(["Model", "File B", "`load` ms", "`predict` one ms", f"`predict` {MANY:,} ms"], rows)


def growing_jobs(inputs: Inputs, times: int) -> Iterator[tuple[str, int, Command]]:
    """Each job, with {} in its label for the amount that is `times` the usual."""
    (folder := inputs.folder / f"{times} times").mkdir()
    out, page = ("-o", folder / "out"), ("-o", folder / "report.html")

    widths = {1: 81, 10: 256}
    shapes = ("{} layers", 30 * times, (30 * times, 16)), ("{} weights", 400_000 * times, (8, widths[times]))
    for what, amount, shape in shapes:
        source = workloads.network(folder / str(amount), *shape)
        yield f"convert, {what}", amount, ("convert", source, "--data", inputs.few, *RANGE, "-o", source.parent)
        yield f"run, {what}", amount, ("run", inputs.few, "-m", _kmodel(source))
        yield f"export --standalone, {what}", amount, ("export", source.with_suffix(".tflite"), "--standalone", *out)

    def jobs_on(
        what: str, amount: int, data: Path, source: Path, *options: object
    ) -> Iterator[tuple[str, int, Command]]:
        yield f"convert, {what}", amount, ("convert", source, "--data", data, *options, *out)
        yield f"run, {what}", amount, ("run", data, "-m", _kmodel(source))
        yield f"verify, {what}", amount, ("verify", _kmodel(source), "--data", data)
        yield f"report, {what}", amount, ("report", _kmodel(source), "--data", data, *page)

    classifier = _converted(workloads.network(folder / "classifier", 2, 16), inputs.few, input_range=(0, 1))
    yield from jobs_on("{} images", 1000 * times, inputs.many if times > 1 else inputs.few, classifier, *RANGE)

    photos, detector = workloads.coco(folder / "coco", count := 300 * times), _kmodel(inputs.detector)
    yield from jobs_on("a detector on {} COCO images", count, photos, inputs.detector, *RANGE)
    yield "verify, those {} in a zip", count, ("verify", detector, "--data", workloads.zipped(photos))
    yield "run --save, those {}", count, ("run", photos, "-m", detector, "--save", folder / "drawn")

    front_end = "--front-end", recordings.FRONT_END, "--labels", folder / "labels.txt", "--force"
    (folder / "labels.txt").write_text("\n".join(recordings.LABELS))
    clips = workloads.clips(folder / "clips", count := 300 * times)
    yield from jobs_on("{} sound clips", count, clips, inputs.listener, *front_end)
    recording = workloads.recording(folder / "long.wav", 60 * (minutes := 6 * times))
    yield "run, {} minutes of sound", minutes, ("run", recording, "-m", _kmodel(inputs.listener))

    log = workloads.log(folder / "log.csv", rows := 100_000 * times)
    yield "convert, a sensor log of {} rows", rows, ("convert", inputs.log_reader, "--data", log, "--force", *out)
    yield "run, a sensor log of {} rows", rows, ("run", log, "-m", _kmodel(inputs.log_reader))
    table = workloads.table(folder / "table.csv", rows := 20_000 * times)
    yield from jobs_on("a table of {} rows", rows, table, inputs.table_reader, "--force")

    for what, script in _ITERABLES.items():
        yield f"`convert`, {what} of {{}} images", 1000 * times, ("-c", script, classifier, 1000 * times, out[1])

    if firmware := next(Path(os.environ.get("EDGEDNN_FIRMWARE", folder)).glob("maixpy_v0.6*_minimum.bin"), None):
        (card := folder / "card").mkdir()
        cost(*EDGEDNN, "deploy", _kmodel(classifier), "--sd", card, "--firmware", "minimum")
        devices = "--sd", card, "--camera", inputs.few, "--frames", 5 * times
        yield (
            "sim --firmware FILE.bin, {} frames",
            5 * times,
            ("sim", card / "main.py", *devices, "--firmware", firmware),
        )


_CONVERT = """
import sys, edgednn, numpy as np
count, random = int(sys.argv[2]), np.random.default_rng(0)
data = (random.integers(0, 256, (32, 32, 3), np.uint8) for _ in range(count))
{}
edgednn.convert(sys.argv[1], data, sys.argv[3], input_range=(0, 1), force=True)
"""
_ITERABLES = {
    "a generator": _CONVERT.format(""),
    "a tf.data.Dataset": _CONVERT.format(
        "import tensorflow as tf; data = tf.data.Dataset.from_tensor_slices(np.stack(list(data))).batch(32)"
    ),
}


def growth_table(inputs: Inputs) -> str:
    """Each row does a job, then the same job with ten times one thing."""

    def measured(times: int) -> list[tuple[str, int, float, float]]:
        return [
            (label, amount, *cost(*(EDGEDNN[:1] if words[0] == "-c" else EDGEDNN), *words))
            for label, amount, words in growing_jobs(inputs, times)
        ]

    rows = []
    for (label, usual, *small), (_, tenfold, *large) in zip(measured(1), measured(10), strict=True):
        seconds, megabytes = f"{small[0]:.2f} to {large[0]:.2f}", f"{small[1]:.0f} to {large[1]:.0f}"
        slower, larger = (f"{after / before:.1f}x" for before, after in zip(small, large, strict=True))
        rows.append([label.format(f"{usual:,} to {tenfold:,}"), seconds, slower, megabytes, larger])
    return benchmarking.table(["Ten times the work", "Seconds", "Growth", "MB", "Growth"], rows)


def memory_table(inputs: Inputs) -> str:
    data, rows = workloads.images(inputs.folder / "hundred", 100), []
    for name, path in workloads.large_keras_models(inputs.folder).items():
        seconds, megabytes = cost(*EDGEDNN, "convert", path, "--data", data, *RANGE, "-o", inputs.folder / "large")
        size = path.stat().st_size / 2**20
        rows.append([name, f"{size:.0f}", f"{seconds:.1f}", f"{megabytes:.0f}", f"{megabytes / size:.1f}x"])
    return benchmarking.table(["convert, both targets", "File MB", "Seconds", "Peak MB", "Against the file"], rows)


TABLES = {
    "commands": command_table,
    "start-up": start_up_table,
    "calls": call_table,
    "growth": growth_table,
    "memory": memory_table,
}


def main() -> None:
    parser = benchmarking.parser(__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}")
    chosen = [TABLES[name] for name in parser.parse_args().tables or TABLES]
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder))
        for table in chosen:
            print(table(inputs), flush=True)


if __name__ == "__main__":
    main()
