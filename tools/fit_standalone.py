"""Fits the cost model of stand-alone C to made-up layers on an emulated Cortex-M4. Run it after changing a kernel.

python -m tools.fit_standalone
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from edgednn.deploy.standalone.code import Code
from edgednn.deploy.standalone.export import export_standalone
from edgednn.inference.resolving import resolve
from edgednn.targets.micro import standalone
from edgednn.targets.micro.standalone.work import Work, code_work, run_work
from firmware_sim.formats import tflite
from firmware_sim.micro.operators import DEFINITIONS
from tests.support.c_programs import CortexM
from tests.support.micro_cases import random_model, samples_for
from tests.support.micro_networks import Network, random_network, side_by_side

PRICES = Path(standalone.__file__).with_name("prices.py")
# A layer shorter than this matters less to the fit.
SHORT = {"INSTRUCTIONS": 3000, "CODE_BYTES": 200}


def lone_layers(seed: int) -> tflite.Model:
    """Layers of the sizes that real networks have, all on one map."""
    n = Network(seed, extreme=False)
    shape = 1, n.between(6, 20), n.between(5, 20), (1, 3, 4, 8, 16, 32, 64)[seed % 7]
    x = n.tensor(shape, n.lively("RELU"))
    outputs = [
        n.conv(x, outputs, size, n.pick(1, 2), n.pick("SAME", "VALID"), n.pick("RELU", "NONE"))
        for outputs in (None, n.pick(4, 8, 16, 32))
        for size in ((1, 1), (3, 3), (5, 5), n.pick((7, 7), (1, 5), shape[1:3]))
    ]
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        outputs += [n.pool(x, kind, (2, 2), 2), n.pool(x, kind, (3, 3), 1, "SAME"), n.pool(x, kind, shape[1:3], 1)]
    outputs += [n.pointwise(kind, x, n.conv(x), activation=n.pick("NONE", "RELU")) for kind in ("ADD", "MUL")]
    outputs.append(n.pointwise("ADD", x, n.conv(x, shape[3], (1, 1), activation="NONE"), activation="RELU"))
    outputs.append(n.add("MEAN", [x, n.numbers([1, 2])], (1, shape[3]), n.lively("RELU")))
    outputs.append(n.add("CONCATENATION", [x, x], (*shape[:3], 2 * shape[3]), n.tensors[x].quantization, axis=3))
    doubled = 1, 2 * shape[1], 2 * shape[2], 8
    filters = n.constant((8, *n.pick((2, 2), (3, 3)), shape[3]), tflite.Quantization.of(1 / 2000))
    strides = {"stride_h": 2, "stride_w": 2, "padding": "SAME"}
    outputs.append(n.add("TRANSPOSE_CONV", [n.numbers(doubled), filters, x], doubled, n.lively("NONE"), **strides))
    return n.model((*outputs, n.dense(x, 10), n.dense(n.dense(outputs[-1], n.pick(8, 32), "RELU"), 64)))


def models() -> Iterator[tflite.Model]:
    yield from map(lone_layers, range(21))
    yield from map(random_network, range(100, 112))
    for start in range(0, 12, 4):
        yield side_by_side([random_model(kind, seed) for kind in DEFINITIONS for seed in range(start, start + 4)])


def measure(model: tflite.Model, folder: Path) -> Iterator[dict[str, tuple[Work, int]]]:
    """For each layer, its work and what that cost."""
    (path := folder / "net.tflite").write_bytes(tflite.dumps(model))
    functions = Code(model, standalone.plan_program(model)).functions
    chip = CortexM(export_standalone(resolve(path), folder).source)
    counts = chip.profile(samples_for(model)[-1], [function.name for function in functions]).instructions
    for f in functions:
        size = chip.symbols[f.name][1]
        yield {"INSTRUCTIONS": (run_work(f.layer), counts[f.name]), "CODE_BYTES": (code_work(f.layer), size)}


def fitted(name: str, points: Sequence[tuple[Work, int]]) -> str:
    """For the least sum of relative errors, so that a layer which the compiler folds away does not sway it."""
    units = sorted({unit for work, _ in points for unit in +work})
    costs = np.array([cost for _, cost in points], float)
    amounts, weights = np.array([[work[unit] for unit in units] for work, _ in points]), 1 / (costs + SHORT[name])
    misses = np.ones(len(costs))
    for _ in range(30):
        # Least squares, weighted by the last round's errors, tends to least absolute errors.
        damped = weights / np.sqrt(misses + 0.01)
        prices, _ = nnls(amounts * damped[:, None], costs * damped)
        misses = np.abs(amounts @ prices - costs) * weights
    errors = np.abs(amounts @ prices / costs - 1)[costs > SHORT[name]]
    median, most = np.quantile(errors, (0.5, 0.95))
    print(f"{name}: {len(points)} layers, median error {median:.1%}, 95% within {most:.1%}")
    rows = "".join(f'    "{unit}": {price:.2f},\n' for unit, price in zip(units, prices, strict=True))
    return f"\n{name} = {{\n{rows}}}\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        layers = [layer for model in models() for layer in measure(model, Path(folder))]
    tables = (fitted(name, [layer[name] for layer in layers]) for name in SHORT)
    PRICES.write_text(
        '"""What each unit of `work` costs. tools/fit_standalone.py writes this file."""\n' + "".join(tables)
    )


if __name__ == "__main__":
    main()
