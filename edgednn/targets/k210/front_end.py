"""A front end as float nodes of kmodel v4, so that a script only has to pass samples on.

v4 has no FFT, and a DFT matrix would fill 264 kB for frames of 256. So the transform is two stages of small matrices,
by Cooley and Tukey: with N = P * Q, sample n = Q * p + q and bin k = j + P * i,

    X[k] = sum over q of exp(-2 pi I q i / Q) * (sum over p of window[n] * exp(-2 pi I n j / N) * x[n]).

The samples are real, so j only has to go up to P / 2: the other bins mirror those.
"""

from dataclasses import dataclass, replace

import numpy as np

from edgednn.graph import Graph, ops
from edgednn.graph.rewrite import substitute
from edgednn.inputs.signals.front_end import LEAST_PEAK
from edgednn.inputs.signals.prelude import Prelude
from edgednn.targets.k210.program import Span
from edgednn.targets.k210.v4 import CpuV4, four_axes, with_constant
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.kernels import Array

_PURPOSE = "front end"
_Code, _Op = v4.Instruction, v4.BinaryOp
_SECOND_STAGE = 16
# The filter bank is nearly diagonal, so each few bands get a matrix over their own bins alone.
_BANDS_AT_ONCE = 4
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Analysed(ops.Input):
    """Features that the kmodel computes for itself. To the quantizer they are the model's input."""

    prelude: Prelude


def with_front_end(graph: Graph, prelude: Prelude | None) -> Graph:
    entry = graph.input
    return substitute(graph, entry, replace(entry, op=Analysed(entry.shape, prelude))) if prelude else graph


def features(cpu: CpuV4, samples: Span, prelude: Prelude) -> Span:
    """From [length, channels] to a plane of frames for each feature."""
    front_end = prelude.front_end
    length, channels, frame, rows = prelude.length, prelude.channels, front_end.frame, prelude.frames * prelude.channels
    signals = cpu.transpose(samples, (length, channels), (1, 0)) if channels > 1 else samples
    starts = (np.arange(channels)[:, None] * length + np.arange(prelude.frames) * front_end.hop).ravel()
    frames = centred = cpu.gather(signals, starts, frame)
    if front_end.levels:
        means = cpu.product(_PURPOSE, frames, np.full((frame, 1), 1 / frame), rows)
        centred = cpu.combine(_PURPOSE, _Op.SUB, frames, means, rows)

    energies = _filtered(cpu, _spectra(cpu, centred, rows, prelude), prelude.filters)
    if front_end.peak:
        places = samples, Span.new(1, floats=True)
        fields = v4.ReduceOp.MAX, four_axes(samples.count), four_axes(1), LEAST_PEAK / prelude.step
        peak = cpu.node(_PURPOSE, v4.Reduce, places, *fields)
        for _ in range(front_end.power):
            energies = cpu.combine(_PURPOSE, _Op.DIV, energies, peak, rows=1)
    values = cpu.each(_PURPOSE, energies, *with_constant(_Op.ADD, front_end.floor), _Code.UNARY + v4.UnaryOp.LOG)
    if front_end.coefficients:
        values = cpu.product(_PURPOSE, front_end.dct, values, front_end.coefficients)
    if front_end.levels:
        levels = cpu.product(_PURPOSE, frames, front_end.parts.T * prelude.step, rows)
        values = cpu.copy([values, cpu.transpose(levels, (rows, front_end.levels), (1, 0))])

    gains, offsets = prelude.scaling
    if len(gains) == 1:
        return cpu.each(_PURPOSE, values, *with_constant(_Op.MUL, gains[0]), *with_constant(_Op.ADD, offsets[0]))
    scaled = cpu.combine(_PURPOSE, _Op.MUL, values, gains, len(gains))
    return cpu.combine(_PURPOSE, _Op.ADD, scaled, offsets, len(gains))


def _spectra(cpu: CpuV4, frames: Span, rows: int, prelude: Prelude) -> list[Span]:
    """For each bin, its power or magnitude in every frame."""
    front_end, size = prelude.front_end, prelude.front_end.fft
    q_count = min(_SECOND_STAGE, size // 4)
    p_count, p_used = size // q_count, -(-front_end.frame // q_count)
    j_count, padding = p_count // 2 + 1, p_used * q_count - front_end.frame
    if padding:
        amounts = np.array([(0, 0)] * 3 + [(0, padding)], np.int32)
        places = frames, Span.new(rows * p_used * q_count, floats=True)
        frames = cpu.node(_PURPOSE, v4.Pad, places, four_axes(rows, front_end.frame), amounts, bytes(4))

    # The first stage's matrices, [q, p, (j, re or im)], are computed on the board: they would fill 18 kB of the file.
    n = np.arange(p_used * q_count).reshape(p_used, q_count).T.ravel()
    turns, phases = np.arange(j_count).repeat(2) * 2 * np.pi / size, np.tile([0, np.pi / 2], j_count)
    angles = cpu.product(_PURPOSE, n[:, None].astype(float), turns[None], len(n), phases)
    waves = cpu.node(_PURPOSE, v4.Unary, (angles, angles), v4.UnaryOp.COS)
    window = np.pad(front_end.window, (0, padding))[n]
    matrices = cpu.combine(_PURPOSE, _Op.MUL, waves, window, len(n))
    by_q = cpu.transpose(frames, (rows * p_used, q_count), (1, 0))
    first = Span.new(q_count * rows * 2 * j_count, floats=True)
    for samples, matrix, result in zip(*(span.split(q_count) for span in (by_q, matrices, first)), strict=True):
        cpu.product(_PURPOSE, samples, matrix, rows, target=result)

    roots = np.exp(-2j * np.pi * np.outer(*[np.arange(q_count)] * 2) / q_count)
    rotation = np.block([[roots.real, roots.imag], [-roots.imag, roots.real]])
    by_j = cpu.transpose(first, (q_count, rows * 2 * j_count), (1, 0))
    second = cpu.product(_PURPOSE, by_j, rotation, rows * j_count)
    squares = cpu.node(_PURPOSE, v4.Unary, (second, second), v4.UnaryOp.SQUARE)
    real, imaginary = cpu.transpose(squares, (rows, j_count, 2 * q_count), (2, 1, 0)).split(2)
    powers = cpu.combine(_PURPOSE, _Op.ADD, real, imaginary)
    if front_end.power == 1:
        root = _Code.DUP, *with_constant(_Op.MAX, _TINY), _Code.UNARY + v4.UnaryOp.RSQRT, _Code.BINARY + _Op.MUL
        powers = cpu.each(_PURPOSE, powers, *root)
    computed = (k if k % p_count < j_count else size - k for k in range(size // 2 + 1))
    return [powers.part((k // p_count * j_count + k % p_count) * rows, rows) for k in computed]


def _filtered(cpu: CpuV4, bins: list[Span], filters: Array) -> Span:
    rows, used = bins[0].count, int(np.flatnonzero(filters.any(axis=0)).max(initial=0)) + 1
    spectra, energies = cpu.copy(bins[:used]), Span.new(len(filters) * rows, floats=True)
    for band in range(0, len(filters), _BANDS_AT_ONCE):
        weights = filters[band : band + _BANDS_AT_ONCE]
        first, last = np.flatnonzero(weights.any(axis=0))[[0, -1]].tolist() if weights.any() else (0, 0)
        theirs = spectra.part(first * rows, (last + 1 - first) * rows)
        result = energies.part(band * rows, len(weights) * rows)
        cpu.product(_PURPOSE, weights[:, first : last + 1], theirs, len(weights), target=result)
    return energies
