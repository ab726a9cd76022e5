"""Gives damaged files to edgednn's commands, and reports each that ends in neither a result nor an explained error.

Cases run in a forked process under caps on CPU time and memory, so this tool needs Linux. A case is known by its
target and number: `--only onnx --first 17 --cases 1` repeats one.
"""

import argparse
import faulthandler
import multiprocessing
import os
import pkgutil
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, MutableSequence
from contextlib import chdir, suppress
from importlib import import_module
from itertools import takewhile
from pathlib import Path

import benchmarking

os.environ.update(benchmarking.ONE_THREAD)

import click
from fuzz_targets import TARGETS, Command, make_seeds

import edgednn
import firmware_sim
from edgednn.cli import main as edgednn_main

CPU_SECONDS = 10
MEMORY_BYTES = 4 * 2**30
ENDINGS = ("result", "explained", "fault")

_ATTEMPTS = 100
_EXPLAINED = (edgednn.EdgeDNNError, firmware_sim.FirmwareError)
_CORE = ("analysis", "cli", "data", "deploy", "inference", "pipeline", "readers", "targets")


def _forked(function: Callable[..., None], *arguments: object) -> int | None:
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _is_refused(command: Command) -> bool:
    try:
        command() if callable(command) else edgednn_main(list(map(str, command)), standalone_mode=False)
    except (click.ClickException, *_EXPLAINED) as error:
        if isinstance(error.__cause__, MemoryError) or "bug in edgednn" in str(error):
            raise
        return True
    return False


def _damage(target: str, seeds: Path, rng: random.Random) -> list[Command]:
    with warnings.catch_warnings(action="ignore"):
        for _ in range(_ATTEMPTS):
            # A format's writer refuses many mutations, each in its own way.
            with suppress(Exception):
                return TARGETS[target](seeds, rng)
        return TARGETS[target](seeds, rng)


def _run_case(target: str, number: int, work: Path) -> str:
    """A fault ends the process, and leaves the case's folder behind with a log."""
    folder = work / f"{target}-{number}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with chdir(folder), Path("log.txt").open("wb") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + CPU_SECONDS, resource.RLIM_INFINITY))
        refused = any(map(_is_refused, _damage(target, work / "seeds", random.Random(f"{target} {number}"))))
    shutil.rmtree(folder)
    return "explained" if refused else "result"


def _run_cases(target: str, numbers: range, seconds: float, work: Path, counts: MutableSequence[int]) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGXCPU, chain=True)
    # NumPy's warnings mean that a wrong number is on its way to the user.
    warnings.simplefilter("error", RuntimeWarning)
    for number in takewhile(lambda _: time.process_time() < seconds, numbers):
        counts[ENDINGS.index(_run_case(target, number, work))] += 1


def _import_everything() -> None:
    """Once, so that no case pays for it."""
    names = [module.name for module in pkgutil.walk_packages(firmware_sim.__path__, "firmware_sim.")]
    for package in (import_module(f"edgednn.{name}") for name in _CORE):
        names += [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in names:
        import_module(name)


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def campaign(target: str, numbers: range, seconds: float, work: Path) -> list[int]:
    """How many cases had each of the ENDINGS. After a fault, a new process goes on with the next case."""
    counts, deadline = multiprocessing.RawArray("q", len(ENDINGS)), _cpu_seconds() + seconds
    while status := _forked(_run_cases, target, numbers[sum(counts) :], deadline - _cpu_seconds(), work, counts):
        log = work / f"{target}-{numbers[sum(counts)]}" / "log.txt"
        cause = signal.strsignal(-status) if status < 0 else log.read_text("utf-8", "replace").splitlines()[-1]
        print(f"{log}: {cause:.150}", file=sys.stderr)
        counts[ENDINGS.index("fault")] += 1
    return list(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS), metavar="TARGET")
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=10**9, help="at most, for each target")
    parser.add_argument("--work", type=Path, help="where sound files and faults are kept; by default a new folder")
    options = parser.parse_args()
    work = (options.work or Path(tempfile.mkdtemp(prefix="edgednn-fuzz-"))).resolve()
    if not (work / "seeds").is_dir():
        (work / "seeds").mkdir(parents=True)
        # In a process of its own, so that TensorFlow is not forked with every case.
        if _forked(make_seeds, work / "seeds"):
            sys.exit(f"Could not make the sound files. Remove {work / 'seeds'} before trying again.")
    _import_everything()
    numbers = range(options.first, options.first + options.cases)
    results = {target: campaign(target, numbers, options.seconds, work) for target in options.only}
    rows = [(target, sum(counts), *counts) for target, counts in results.items()]
    print(benchmarking.table(("Target", "Cases", "Results", "Explained errors", "Faults"), rows))
    sys.exit(any(faults for *_, faults in rows))


if __name__ == "__main__":
    main()
