"""TFLite Micro itself, as the judge of outputs and of the arena."""

import os
import re
import tempfile

import numpy as np
from tflite_micro import runtime

ARENA_BYTES = 2**22


def run_in_tflite_micro(data, samples, output_count=1):
    """Each output, stacked over the samples, in the tensor's own shape."""
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=ARENA_BYTES)
    shape = interpreter.get_input_details(0)["shape"]
    results = []
    for sample in samples:
        interpreter.set_input(np.ascontiguousarray(sample).reshape(shape), 0)
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in range(output_count)])
    return [np.stack(output) for output in zip(*results, strict=True)]


def allocation_report(data):
    """The runtime prints it on the process's standard error."""
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=ARENA_BYTES)
    with tempfile.TemporaryFile("w+") as report:
        stderr = os.dup(2)
        os.dup2(report.fileno(), 2)
        try:
            interpreter.print_allocations()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        report.seek(0)
        return report.read()


def reported_arena(data):
    """The bytes of the arena's head and of its tail."""
    report = allocation_report(data)
    return tuple(int(re.search(rf"allocation {part} (\d+)", report)[1]) for part in ("head", "tail"))
