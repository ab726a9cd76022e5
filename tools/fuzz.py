"""Gives damaged files to edgednn's commands, and reports each that ends in neither a result nor an explained error.

Cases run in a forked process under caps on CPU time and memory, so this tool needs Linux. A case is known by its
target and number: `--only onnx --first 17 --cases 1` repeats one.
"""

import argparse
import faulthandler
import gc
import multiprocessing
import os
import pkgutil
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, MutableSequence
from contextlib import chdir
from importlib import import_module
from itertools import takewhile
from pathlib import Path

import benchmarking

os.environ.update(benchmarking.ONE_THREAD)

from fuzz_targets import TARGETS, is_refused

import firmware_sim
from tests.support import fuzz_seeds

CPU_SECONDS = 10
# A deadlock takes no CPU time.
WALL_SECONDS = 120
MEMORY_BYTES = 4 * 2**30
ENDINGS = ("result", "explained", "fault")

_CORE = ("analysis", "cli", "data", "deploy", "inference", "inputs", "outputs", "pipeline", "readers", "targets")


def _forked(function: Callable[..., None], *arguments: object) -> int | None:
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _run_case(target: str, number: int, work: Path) -> str:
    """A fault ends the process, and leaves the case's folder behind with a log."""
    folder = work / f"{target}-{number}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    # A forked process skips the clean-up at exit.
    tempfile.tempdir = tempfile.mkdtemp(dir=folder)
    with chdir(folder), Path("log.txt").open("wb") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + CPU_SECONDS, resource.RLIM_INFINITY))
        signal.alarm(WALL_SECONDS)
        refused = is_refused(target, number, work / "seeds")
    shutil.rmtree(folder)
    # An emulated chip is full of cycles, and holds 256 MiB of the address space.
    gc.collect()
    return "explained" if refused else "result"


def _run_cases(target: str, numbers: range, seconds: float, work: Path, counts: MutableSequence[int]) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    for cap in (signal.SIGXCPU, signal.SIGALRM):
        faulthandler.register(cap, chain=True)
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
    parser.add_argument("--work", type=Path, help="where intact files and faults are kept; by default a new folder")
    options = parser.parse_args()
    work = (options.work or Path(tempfile.mkdtemp(prefix="edgednn-fuzz-"))).resolve()
    if not (work / "seeds").is_dir():
        (work / "seeds").mkdir(parents=True)
        # In a process of its own, so that TensorFlow is not forked with every case.
        if any(_forked(make, work / "seeds") for make in (fuzz_seeds.make, fuzz_seeds.make_with_keras)):
            sys.exit(f"Could not make the intact files. Remove {work / 'seeds'} before trying again.")
    _import_everything()
    gc.freeze()
    numbers = range(options.first, options.first + options.cases)
    results = {target: campaign(target, numbers, options.seconds, work) for target in options.only}
    rows = [(target, sum(counts), *counts) for target, counts in results.items()]
    print(benchmarking.table(("Target", "Cases", "Results", "Explained errors", "Faults"), rows))
    sys.exit(any(faults for *_, faults in rows))


if __name__ == "__main__":
    main()
