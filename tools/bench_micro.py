"""The TFLite Micro simulator against TFLite Micro and LiteRT, on the four MLPerf Tiny models."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro import runtime
from threadpoolctl import threadpool_limits

import firmware_sim
from firmware_sim.batching import threads
from firmware_sim.kernels import Array
from tools import benchmarking

# Each model with its test set, what its pixels are divided by, and the length of a batch.
MODELS = {
    "ad01_int8": ("ad01", 1, 8000),
    "kws_int8": ("kws", 1, 512),
    "resnet8_int8": ("cifar10", 1, 256),
    "vww_96_int8": ("vww", 255, 256),
}
SINGLE_SAMPLES = 40
PEERS = ["TFLite Micro", "LiteRT reference", "XNNPACK"]

# From one sample, with its leading 1, to the first output.
Runner = Callable[[Array], Array]


def tflite_micro(data: bytes) -> Runner:
    interpreter = runtime.Interpreter.from_bytes(data)

    def run(sample: Array) -> Array:
        interpreter.set_input(sample, 0)
        interpreter.invoke()
        return interpreter.get_output(0).copy()

    return run


def litert(data: bytes, kernels: OpResolverType) -> Runner:
    interpreter = Interpreter(model_content=data, num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    source, target = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run(sample: Array) -> Array:
        interpreter.set_tensor(source, sample)
        interpreter.invoke()
        return interpreter.get_tensor(target)

    return run


def one_by_one(run: Runner, samples: Array) -> Array:
    return np.concatenate([run(sample[None]) for sample in samples])


def measure(corpus: Path, name: str) -> tuple[list[float], list[object]]:
    """Seconds a sample for the peers and for ours singly and in batch; then a row of the second table."""
    data, (test_set, divisor, count) = (corpus / "tflite" / f"{name}.tflite").read_bytes(), MODELS[name]
    model = firmware_sim.load(data)
    real = np.load(corpus / "data" / f"{test_set}_test.npz")["x"][:count] / divisor
    codes = (np.rint(real / model.input.scale) + model.input.zero_point).clip(-128, 127).astype(np.int8)
    batch = np.resize(codes, (count, *codes.shape[1:]))
    peers = [tflite_micro(data), litert(data, OpResolverType.BUILTIN_REF), litert(data, OpResolverType.AUTO)]

    def on_one_thread() -> None:
        with threads(1):
            model.run(batch)

    singly = [partial(one_by_one, run, codes[:SINGLE_SAMPLES]) for run in [*peers, lambda x: model.run(x)[0]]]
    *single, batched, load = benchmarking.best_seconds(
        *singly, on_one_thread, partial(firmware_sim.load, data), clock=time.process_time
    )
    one_core, all_cores = benchmarking.best_seconds(on_one_thread, partial(model.run, batch))
    expected, *others = [*(one_by_one(run, codes) for run in peers), model.run(codes)[0]]
    differing = [f"{(result != expected).any(axis=1).sum()} of {len(codes)}" for result in others]
    seconds = [*(total / SINGLE_SAMPLES for total in single), batched / count]
    return seconds, [name, *differing, f"{load * 1e3:.1f}", f"{one_core / all_cores:.2f}x"]


def main() -> None:
    corpus = benchmarking.parser(__doc__).parse_args().corpus
    with threadpool_limits(1):
        timings, details = zip(*(measure(corpus, name) for name in MODELS), strict=True)
    means = [benchmarking.geometric_mean(column) for column in zip(*timings, strict=True)]
    rows = [
        [name, *(f"{each * 1e3:.3g} ({seconds[0] / each:.1f}x)" for each in seconds)]
        for name, seconds in zip([*MODELS, "geometric mean"], [*timings, means], strict=True)
    ]
    print("Milliseconds a sample on one thread, and speed against TFLite Micro. The peers run one sample at a time.\n")
    print(benchmarking.table(["model", *PEERS, "ours, single", "ours, batch"], rows))
    print("Test samples whose outputs differ from TFLite Micro's; our time to load, and our gain from all cores.\n")
    print(benchmarking.table(["model", *PEERS[1:], "ours", "load ms", "all cores"], details))


if __name__ == "__main__":
    main()
