"""Tiny kmodels with known answers, and a short way to run a script on a simulated board."""

from textwrap import dedent

import numpy as np

from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats import kpu
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware

CAMERA = """import sensor, image, lcd
sensor.reset(); sensor.set_pixformat(sensor.RGB565); sensor.set_framesize(sensor.QVGA)
"""


def run(script, model=None, frames=None, **settings):
    hardware = Hardware(**settings)
    if model:
        hardware.flash.write(0x300000, model)
    return run_script(dedent(script).lstrip("\n"), hardware, frames)


def printed(script, model=None, **settings):
    """The value that a script prints last."""
    result = run(script, model, **settings)
    assert not result.failed, (result.console, result.findings)
    return eval(result.console.splitlines()[-1])


def kinds(result):
    return [(finding.kind, finding.line) for finding in result.findings if finding.kind != "no-images"]


def _pointwise(source, matrix, bias, pool=kpu.Pool.NONE):
    geometry = kpu.Geometry(source, len(matrix), pool=pool)
    registers = kpu.Registers.derive(geometry, 0, kpu.RAM_LINES - geometry.output.lines)
    ones = np.ones(len(matrix), np.int64)
    weights = np.asarray(matrix, np.uint8)[:, :, None, None]
    return kpu.Layer(registers, weights, kpu.BatchNorm(ones, ones * bias, ones * 0), kpu.Activation.of([(0, 1, 0, 0)]))


def _v3(layer, scale, bias, spare=0):
    count = layer.geometry.output.size
    layers = v3.Conv(layer, 0), v3.Dequantize(0, count, count, scale, bias)
    return v3.dumps(v3.KModel(layers, (v3.Span(count, 4 * count),), 5 * count + spare))


def echo_model(channels=3, spare_memory=0):
    """Returns the bytes of its input as floats."""
    return _v3(_pointwise(kpu.Map(channels, 8, 8), np.eye(channels), 0), 1.0, 0.0, spare_memory)


def detector_model(anchors=5):
    """On a 32x32 image, the first anchor finds one object in each 4x4 cell that has a bright red pixel."""
    matrix, bias = np.zeros((6 * anchors, 3)), np.full(6 * anchors, 128)
    matrix[4, 0], bias[4::6] = 1, 0
    return _v3(_pointwise(kpu.Map(3, 32, 32), matrix, bias, kpu.Pool.MAX_4), 0.125, -16.0)


def negating_v4_model():
    source, target = (v4.Range(v4.Memory.MAIN, v4.DataType.FLOAT32, start, 16) for start in (0, 16))
    node = v4.Unary(source, target, v4.UnaryOp.NEG)
    return v4.dumps(v4.KModel((node,), (source,), ((1, 1, 1, 4),), (target,), 32))
