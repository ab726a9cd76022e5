"""The KPU: one layer's arithmetic, bit for bit, on just the pixels that matter."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kpu
from firmware_sim.formats.kpu import Pool
from firmware_sim.k210.activation import OutputStage
from firmware_sim.k210.lattice import Lattice, progression, reach
from firmware_sim.k210.memory import Mapped
from firmware_sim.k210.program import Kernel, MemoryStep
from firmware_sim.kernels import Array, tape
from firmware_sim.kernels.convolution import Convolution, exact_float_type
from firmware_sim.kernels.pooling import max_pool, sum_pool
from firmware_sim.kernels.windows import Window

_BLOCK_ELEMENTS = 2**19  # of sums at a time: within the last-level cache, and long enough for threads not to queue

_PICKS = {Pool.NONE: (0, 0), Pool.TOP_LEFT_2: (0, 0), Pool.TOP_RIGHT_2: (0, 1), Pool.TOP_LEFT_4: (0, 0)}
_MEANS = (Pool.MEAN_2, Pool.MEAN_4, Pool.MEAN_2_STRIDE_1)


class KpuLayer:
    def __init__(self, layer: kpu.Layer) -> None:
        self.layer, self.geometry = layer, layer.geometry
        registers, geometry = layer.registers, self.geometry
        if registers.full_add or registers.first_stride or registers.bypass_conv or registers.pad_type:
            raise FirmwareError("it sets full_add, first_stride, bypass_conv or pad_type, whose effect is not known")
        stated = (registers.o_ch_num + 1, registers.o_col_high + 1, registers.o_row_wid + 1)
        channels = geometry.input.channels if geometry.depthwise else geometry.out_channels
        if stated != (channels, *geometry.output[1:]):
            raise FirmwareError(f"its input {tuple(geometry.input)} and its pooling do not give its output {stated}")
        # The weights' zero point is -arg_x / 2**shr_x. Its whole part goes into the weights; a fraction is rare.
        self._whole, self._fraction = divmod(registers.arg_x, 1 << registers.shr_x)
        self._dead = layer.batch_norm.mul == 0

    def step(self, item: int = 0) -> MemoryStep:
        """The layer's run on one of several maps that follow each other."""
        registers, geometry = self.layer.registers, self.geometry
        source, target = (
            Mapped.at_line((line + item * shape.lines) % kpu.RAM_LINES, shape)
            for line, shape in ((registers.image_src_addr, geometry.input), (registers.image_dst_addr, geometry.output))
        )
        return MemoryStep((source,), target, self._prepare, self._needs, fills_gaps=True)

    @cached_property
    def sum_range(self) -> tuple[Array, Array]:
        """The lowest and the highest sum of each channel, over all inputs."""
        weights = self._centred(self.layer.weights.reshape(self.geometry.out_channels, -1))
        total = self._stored_sums + self._whole * weights.shape[1]
        magnitude = np.abs(weights, out=weights).sum(axis=1, dtype=np.int64)
        fraction = weights.shape[1] if self._fraction else 0
        return 255 * (total - magnitude) // 2, 255 * ((total + magnitude) // 2 + fraction)

    @cached_property
    def output_stage(self) -> OutputStage:
        registers, inputs = self.layer.registers, self.layer.weights.shape[1]
        constant = (registers.arg_w * self._stored_sums >> registers.shr_w) + registers.arg_add * inputs
        return OutputStage(self.layer, constant, *self.sum_range)

    @cached_property
    def _stored_sums(self) -> Array:
        sums: Array = self.layer.weights.reshape(self.geometry.out_channels, -1).sum(axis=1, dtype=np.uint32)
        return sums.astype(np.int64)

    def _centred(self, stored: Array) -> Array:
        """In the narrowest type, and never kept: on a large model, fresh memory costs more than arithmetic does."""
        centred = stored.astype(np.min_scalar_type(-abs(self._whole) - 256**stored.itemsize))
        centred += self._whole
        return centred

    def _connected(self) -> Array:
        """Which weights let their input through."""
        weights = self.layer.weights
        connected: Array = np.ones(weights.shape, bool) if self._fraction else weights != -self._whole
        connected[self._dead] = False
        return connected

    def _needs(self, mask: Array) -> list[Array]:
        # Channels mostly share one mask, so the work is done once for each distinct plane.
        kinds: dict[bytes, int] = {}
        kind_of = np.array([kinds.setdefault(plane.tobytes(), len(kinds)) for plane in mask])
        planes = self._unpool(np.frombuffer(b"".join(kinds), bool).reshape(-1, *mask.shape[1:]))
        (channels, height, width), side = self.geometry.input, self.geometry.kernel
        padded = np.zeros((len(planes), side, side, height + side - 1, width + side - 1), np.float32)
        for row, column in np.ndindex(side, side):
            padded[:, row, column, row : row + height, column : column + width] = planes
        shifted = padded[..., side // 2 : side // 2 + height, side // 2 : side // 2 + width]
        connected = self._connected()
        if self.geometry.depthwise:
            links = connected & (kind_of[:, None] == np.arange(len(planes)))[..., None, None]
        else:
            links = np.stack([connected[kind_of == kind].any(axis=0) for kind in range(len(planes))], axis=1)
        readers = np.dot(links.reshape(channels, -1).astype(np.float32), shifted.reshape(-1, height * width))
        return [readers.reshape(channels, height, width) > 0]

    def _unpool(self, mask: Array) -> Array:
        pool, (_, height, width) = self.geometry.pool, self.geometry.input
        side, stride = max(pool.stride, 2), pool.stride
        before = np.zeros((len(mask), height + 1, width + 1), bool)
        for row, column in [_PICKS[pool]] if pool in _PICKS else np.ndindex(side, side):
            before[:, row::stride, column::stride][:, : mask.shape[1], : mask.shape[2]] |= mask
        return before[:, :height, :width]

    def _prepare(self, mask: Array) -> Kernel:
        written, convolved = self._lattices(Lattice.around(mask))
        # Rows and columns of the kernel that hold no weight are left out.
        used, centre = np.asarray(self._connected().any(axis=0).any(axis=0)), self.geometry.kernel // 2
        taps = [progression(np.flatnonzero(used.any(axis=axis)).tolist() or [centre]) for axis in (1, 0)]
        offsets = [range(axis.start - centre, axis.stop - centre, axis.step) for axis in taps]
        read = Lattice(*map(reach, convolved, offsets))
        stride, dilation = (
            (max(rows.step // read.rows.step, 1), max(columns.step // read.columns.step, 1))
            for rows, columns in (convolved, taps)
        )
        window = Window((len(taps[0]), len(taps[1])), stride, dilation)
        rows, columns = (slice(axis.start, axis.stop, axis.step) for axis in taps)
        weights = self._centred(self.layer.weights[:, :, rows, columns])
        weights[self._dead] = 0
        compute = self._copier(weights, window, np.asarray(mask.any(axis=(1, 2)))) or self._convolver(
            weights, window, convolved
        )
        return Kernel(tape.taped(compute), read, written, self.layer.registers.pad_value)

    def _lattices(self, wanted: Lattice) -> tuple[Lattice, Lattice]:
        """The pixels to give after pooling, and those to convolve for them."""
        pool, stride = self.geometry.pool, self.geometry.pool.stride
        if pool in _PICKS:
            picks = zip(wanted, _PICKS[pool], strict=True)
            return wanted, Lattice(
                *(range(a[0] * stride + at, a[-1] * stride + at + 1, a.step * stride) for a, at in picks)
            )
        if stride == 1:
            return Lattice.whole(self.geometry.output), Lattice.whole(self.geometry.input)
        written = Lattice(*(range(axis[0], axis[-1] + 1) for axis in wanted))
        return written, Lattice(*(range(axis.start * stride, axis.stop * stride) for axis in written))

    def _copier(self, weights: Array, window: Window, needed: Array) -> Callable[[Array], Array] | None:
        """No arithmetic at all, if each channel that matters just repeats one input byte."""
        rows = weights.reshape(len(weights), -1)
        if self._fraction or any(np.count_nonzero(rows[channel]) != 1 for channel in np.flatnonzero(needed)):
            return None
        codes = np.arange(256)[:, None]
        if (self.output_stage.exactly(codes * rows.sum(axis=1)) != codes)[:, needed].any():
            return None
        sources, taps = np.divmod(np.abs(rows).argmax(axis=1), window.size[0] * window.size[1])
        sources = np.arange(len(rows)) if self.geometry.depthwise else sources
        moves = []
        for tap in set(taps[needed].tolist()):
            targets = np.flatnonzero(needed & (taps == tap))
            moves.append((_as_slice(targets), divmod(tap, window.size[1]), _as_slice(sources[targets])))

        def copy(x: Array) -> Array:
            if len(moves) == 1 and needed.all() and isinstance(moves[0][2], slice):
                return self._pool(window.tap(x, *moves[0][1])[..., moves[0][2]])
            y = tape.full((len(x), *window.output_size(*x.shape[1:3]), len(rows)), 0, np.uint8)
            for targets, tap, channels in moves:
                pixels = window.tap(x, *tap)
                if isinstance(targets, slice) and isinstance(channels, slice):
                    tape.assign(y[..., targets], pixels[..., channels])
                else:
                    tape.do(y.__setitem__, (..., targets), tape.call(pixels.__getitem__, (..., channels)))
            return self._pool(y)

        return copy

    def _convolver(self, weights: Array, window: Window, convolved: Lattice) -> Callable[[Array], Array]:
        groups = len(weights) if self.geometry.depthwise else 1
        # No input is negative, so every partial sum lies within the range of the whole sums.
        largest_sum = np.abs(self.sum_range)[:, ~self._dead].max(initial=0)
        convolve = _exact_convolution(weights, window, groups, largest_sum)
        add_up = None
        if self._fraction:
            add_up = _exact_convolution(np.ones_like(weights[:groups]), window, groups, 255 * weights[0].size)
        finish, shift = self.output_stage, self.layer.registers.shr_x
        # The largest sum gives the largest byte, which spares the others the output stage.
        pool_first = finish.rising and self.geometry.pool not in _MEANS
        block = max(_BLOCK_ELEMENTS // (convolved.shape[0] * convolved.shape[1] * len(weights)), 1)

        def with_fraction(sums: Array, totals: Array) -> Array:
            whole: Array = sums.astype(np.int64) + (self._fraction * totals.astype(np.int64) >> shift)
            return whole

        def run(x: Array) -> Array:
            sums = tape.call(with_fraction, convolve(x), add_up(x)) if add_up else convolve(x)
            return finish(self._pool(sums)) if pool_first else self._pool(finish(sums))

        def run_in_blocks(x: Array) -> Array:
            """Only single samples are recorded, so only the first branch has to be taped."""
            if len(x) <= block:
                return run(x)
            return np.concatenate([run(x[start : start + block]) for start in range(0, len(x), block)])

        return run_in_blocks

    def _pool(self, y: Array) -> Array:
        pool = self.geometry.pool
        if pool in _PICKS:
            return y
        if pool.stride == 1:
            y = tape.call(lambda x: np.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)), mode="edge"), y)
        side = max(pool.stride, 2)
        window = Window((side, side), (pool.stride, pool.stride))
        if pool in _MEANS:
            sums = sum_pool(tape.copy(y, np.uint16), window)
            tape.do(np.floor_divide, sums, side**2, sums)
            return tape.copy(sums, np.uint8)
        return max_pool(y, window)


def _exact_convolution(weights: Array, window: Window, groups: int, largest_sum: int) -> Convolution:
    # Each output's weights stay together in memory, which makes the copy cheaper and which BLAS takes just as well.
    by_output = weights.transpose(0, 2, 3, 1).astype(exact_float_type(largest_sum), order="C")
    return Convolution(np.moveaxis(by_output, 0, -1), window, groups)


def _as_slice(indices: Array) -> slice | Array:
    """A slice gives a view where an index array would copy."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
