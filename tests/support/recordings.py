"""Made-up recordings, and a model of sound that needs no training."""

import numpy as np
import onnx
import soundfile
from onnx import helper, numpy_helper

import edgednn

RATE = 8000
PITCHES = {"low": 400, "high": 2500}
LABELS = (*PITCHES, "silence")
FRONT_END = f"rate={RATE},frame=200,hop=160,bands=8,floor=1e-3"
FRAMES = 16


def beep(hertz, seconds=0.25, rate=RATE, level=0.3):
    time = np.arange(round(seconds * rate)) / rate
    return level * np.sin(2 * np.pi * hertz * time) * np.hanning(len(time))


def write_sound(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def write_log(path, rows, header="ax,ay,az"):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, "%.5f", ",", header=header, comments="")
    return path


def vibration(random, cycles, rows=128, level=1.0):
    """Three axes in units of their own, with gravity on the last."""
    phase = 2 * np.pi * (cycles * np.arange(rows)[:, None] + random.random(3))
    return (level * np.sin(phase) + random.normal(0, 0.2, (rows, 3))) * (0.1, 30, 0.1) + (0, 0, 9.8)


def beeps(folder, count=8):
    for name, hertz in PITCHES.items():
        for number in range(count):
            write_sound(folder / name / f"{number}.wav", beep(hertz + 10 * number, level=0.1 + 0.05 * number))
    for number in range(count):
        write_sound(folder / "silence" / f"{number}.wav", np.random.default_rng(number).normal(0, 1e-4, 3000))
    return folder


def dense_model(path, weights, bias, shape):
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["z"]),
        helper.make_node("Softmax", ["z"], ["y"]),
    ]
    ends = ([helper.make_tensor_value_info(name, 1, [1, *each])] for name, each in (("x", shape), ("y", [len(bias)])))
    constants = [numpy_helper.from_array(np.float32(values), name) for name, values in (("w", weights), ("b", bias))]
    graph = helper.make_graph(nodes, "model", *ends, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), path)
    return path


def beep_listener(folder):
    """Each class sums its own band above the floor."""
    weights = np.zeros((FRAMES, 8, 3))
    weights[:, 1, 0] = weights[:, 6, 1] = 0.15
    lift = -np.log(1e-3) * 0.15 * FRAMES
    model = dense_model(folder / "beeps.onnx", weights.reshape(-1, 3), [lift, lift, 5], [FRAMES * 8])
    return edgednn.convert(model, beeps(folder / "data"), folder, front_end=FRONT_END, labels=LABELS)


def two_beeps(path):
    """Low around 1.1 s, and high around 2.6 s."""
    return write_sound(path, np.concatenate([np.zeros(8000), beep(400), np.zeros(10000), beep(2500), np.zeros(8000)]))
