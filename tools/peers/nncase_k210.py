"""Compiles or simulates for the K210 with nncase 1.9 and its defaults. Runs in nncase's own Python 3.10."""

import statistics
import sys
import time
from pathlib import Path

import nncase
import numpy as np


def compile_model(tflite: str, calibration: str, kmodel: str) -> None:
    options = nncase.CompileOptions()
    options.target = "k210"
    options.dump_dir = str(Path(kmodel).parent)  # it always leaves a summary there
    options.input_layout = options.output_layout = "NHWC"
    compiler = nncase.Compiler(options)
    compiler.import_tflite(Path(tflite).read_bytes(), nncase.ImportOptions())
    samples = np.load(calibration)
    quantization = nncase.PTQTensorOptions()
    quantization.samples_count = len(samples)
    quantization.set_tensor_data(samples.tobytes())
    compiler.use_ptq(quantization)
    compiler.compile()
    Path(kmodel).write_bytes(compiler.gencode_tobytes())


def simulate(kmodel: str, samples: str, outputs: str) -> None:
    simulator = nncase.Simulator()
    model = Path(kmodel).read_bytes()  # the simulator does not copy it
    simulator.load_model(model)
    results, seconds = [], []
    for sample in np.load(samples):
        start = time.process_time()
        simulator.set_input_tensor(0, nncase.RuntimeTensor.from_numpy(sample[None]))
        simulator.run()
        results.append(simulator.get_output_tensor(0).to_numpy().copy())
        seconds.append(time.process_time() - start)
    np.save(outputs, np.concatenate(results))
    print(statistics.median(seconds))


if __name__ == "__main__":
    {"compile": compile_model, "simulate": simulate}[sys.argv[1]](*sys.argv[2:])
