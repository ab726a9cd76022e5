"""Stand-alone C on an emulated Cortex-M: against TFLite Micro's recorded figures, and against its own estimates.

python -m tools.bench_standalone
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import edgednn
from edgednn.deploy.standalone.export import StandaloneExport, export_standalone
from edgednn.inference.resolving import resolve
from firmware_sim.formats import tflite
from tests.support.c_programs import CortexM
from tests.support.micro_oracle import run_in_tflite_micro
from tools import benchmarking
from tools.bench_arena import SOURCES


class Peer(NamedTuple):
    """TFLite Micro with CMSIS-NN on a Cortex-M4, and on a Cortex-M0+. docs/standalone.md has the method."""

    instructions: float
    ram_bytes: int
    m0_instructions: float


PEERS = {
    "resnet8_int8": Peer(29.86e6, 56_760, 98.2e6),
    "vww_96_int8": Peer(24.10e6, 84_056, 87.3e6),
    "kws_int8": Peer(7.70e6, 24_600, 30.3e6),
    "ad01_int8": Peer(0.583e6, 3816, 1.607e6),
}
OTHERS = ("person_detect", "mbnet128_0.25_q", "micro_speech", "mnist_dw_q")


class Measured(NamedTuple):
    export: StandaloneExport
    instructions: int
    ram_bytes: int
    flash_bytes: int


def measure(path: Path, folder: Path, core: str = "cortex-m4", flag: str = "-O2") -> Measured:
    """Stops the benchmark unless the outputs are those of tflite-micro."""
    result, model = export_standalone(resolve(path), folder), tflite.loads(path.read_bytes())
    chip = CortexM(result.source, core, [flag])
    samples = np.random.default_rng(0).integers(-128, 128, (2, *model.tensors[model.inputs[0]].shape), np.int8)
    (expected,) = run_in_tflite_micro(path.read_bytes(), samples)
    np.testing.assert_array_equal(chip.outputs(samples, [expected[0].size]).view(np.int8), expected.reshape(2, -1))
    instructions, stack = chip.profile(samples[0])
    return Measured(result, instructions.total(), chip.static_bytes + stack, chip.flash_bytes)


def against(ours: list[int], theirs: list[float]) -> tuple[str, ...]:
    """Millions of instructions with the factor saved, and that factor's geometric mean."""
    gains = np.divide(theirs, ours)
    cells = (f"{count / 1e6:.3g} ({gain:.2f}x)" for count, gain in zip(ours, gains, strict=True))
    return *cells, f"{benchmarking.geometric_mean(gains):.2f}x"


def peer_rows(paths: list[Path], m4: list[Measured], folder: Path) -> list[tuple[object, ...]]:
    on_m4, ram, on_m0 = map(list, zip(*PEERS.values(), strict=True))
    small = [measure(path, folder, flag="-Os").instructions for path in paths]
    m0 = [measure(path, folder, "cortex-m0plus").instructions for path in paths]
    shares = (f"{each.ram_bytes:,} ({each.ram_bytes / size:.0%})" for each, size in zip(m4, ram, strict=True))
    return [
        ("Cortex-M4, million instructions: CMSIS-NN", *(f"{count / 1e6:.3g}" for count in on_m4), ""),
        ("stand-alone", *against([each.instructions for each in m4], on_m4)),
        ("stand-alone at `-Os`, as Arduino compiles", *against(small, on_m4)),
        ("Cortex-M0+, million instructions: pico-tflmicro", *(f"{count / 1e6:.3g}" for count in on_m0), ""),
        ("stand-alone, portable kernels", *against(m0, on_m0)),
        ("RAM with the stack, bytes: CMSIS-NN", *(f"{size:,}" for size in ram), ""),
        ("stand-alone", *shares, ""),
        ("Flash, bytes: the `.tflite` alone", *(f"{path.stat().st_size:,}" for path in paths), ""),
        ("stand-alone, with all code", *(f"{each.flash_bytes:,}" for each in m4), ""),
    ]


def estimate_row(name: str, measured: Measured) -> tuple[str, ...]:
    estimate = measured.export.instructions, measured.export.ram_bytes, measured.export.flash_bytes
    return name, *(f"{real:,} ({guess / real - 1:+.1%})" for guess, real in zip(estimate, measured[1:], strict=True))


def main() -> None:
    corpus = benchmarking.parser(__doc__).parse_args().corpus
    with tempfile.TemporaryDirectory() as temporary:
        folder, paths = Path(temporary), {name: corpus / f"tflite/{name}.tflite" for name in (*PEERS, *OTHERS)}
        for source, data in SOURCES.items():
            (file,) = edgednn.convert(corpus / source, corpus / f"data/{data}_calib.npz", folder, target="tflite").files
            paths[f"{Path(source).stem}, converted"] = file.path
        measured = {name: measure(path, folder) for name, path in paths.items()}
        rows = peer_rows([paths[name] for name in PEERS], [measured[name] for name in PEERS], folder)
    print(benchmarking.table(("", *(name.removesuffix("_int8") for name in PEERS), "Geometric mean"), rows))
    headings = "Model", "Instructions (error of the estimate)", "RAM, bytes", "Flash, bytes"
    print(benchmarking.table(headings, map(estimate_row, measured, measured.values())))


if __name__ == "__main__":
    main()
