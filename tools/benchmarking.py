"""What the benchmarks share: timing, Markdown tables, the corpus, and the peers that need a process of their own."""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgednn-benchmarks"
NNCASE_PACKAGES = ["nncase==1.9.0.20230322", "numpy<2"]

# An installed package has cached bytecode, as the peers do. A checkout gets it on its first run.
AS_INSTALLED = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1"
)


class Finished(NamedTuple):
    seconds: float
    stdout: str


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--corpus", type=Path, default=CORPUS, help="the folder of public models and data")
    options.add_argument("--python310", help="a Python 3.10 for nncase; by default from PATH or pyenv")
    return options


def best_seconds(
    *contenders: Callable[[], object], rounds: int = 5, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """The shortest time of each. They take turns, so that a busy machine treats them alike."""

    def seconds(contender: Callable[[], object]) -> float:
        start = clock()
        contender()
        return clock() - start

    times = [[seconds(contender) for contender in contenders] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def run_process(*command: object) -> Finished:
    """Runs a whole process on one thread, and stops the benchmark if it fails."""
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), env=AS_INSTALLED | ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return Finished(time.perf_counter() - start, done.stdout)


def geometric_mean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])


def tflite_converter(model: Path, output: Path, calibration: Path | None = None) -> Finished:
    """A Keras 2 file through TFLiteConverter: to full int8, given a .npy of float samples, and otherwise to float."""
    return run_process(
        sys.executable, _peer("tflite_converter"), model, output, *([calibration] if calibration else [])
    )


def float_tflite(model: Path) -> Path:
    """The form in which nncase takes a Keras model, from the cache."""
    output = CACHE / f"{model.stem}-{hashlib.sha256(model.read_bytes()).hexdigest()[:12]}.tflite"
    if not output.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        tflite_converter(model, output)
    return output


class Nncase:
    """nncase 1.9, in an environment that is made on first use. Samples are .npy files of float model inputs."""

    def __init__(self, python310: str | None = None) -> None:
        environment = CACHE / "nncase"
        self._python = environment / ("Scripts" if os.name == "nt" else "bin") / "python"
        if not (environment / "installed").exists():
            run_process(python310 or _find_python310(), "-m", "venv", environment)
            run_process(self._python, "-m", "pip", "install", *NNCASE_PACKAGES)
            (environment / "installed").touch()

    def compile(self, tflite: Path, calibration: Path, kmodel: Path) -> Finished:
        return run_process(self._python, _peer("nncase_k210"), "compile", tflite, calibration, kmodel)

    def simulate(self, kmodel: Path, samples: Path, outputs: Path) -> float:
        """Saves the first output of every sample, and returns the median CPU seconds for one."""
        done = run_process(self._python, _peer("nncase_k210"), "simulate", kmodel, samples, outputs)
        return float(json.loads(done.stdout.splitlines()[-1]))


def _peer(name: str) -> Path:
    return Path(__file__).parent / "peers" / f"{name}.py"


def _find_python310() -> str:
    pyenv_root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    # pyenv first: its stand-in on PATH fails unless that version is the selected one.
    found = next(pyenv_root.glob("versions/3.10*/bin/python"), None) or shutil.which("python3.10")
    if not found:
        sys.exit("nncase 1.9 needs Python 3.10, which is neither on PATH nor in pyenv. Name one with --python310.")
    return str(found)
