"""The KPU and the v3 byte layers in the most obvious way: integers, loops, and two real byte arrays."""

import numpy as np

from firmware_sim.formats import kmodel_v3 as v3


def activate(table, v):
    segment = max([i for i in range(16) if table.x_start[i] < v], default=0)
    product, unit = (v - int(table.x_start[segment])) * int(table.y_mul[segment]), 1 << int(table.shift[segment])
    floor, remainder = divmod(product, unit)
    rounded = floor + (2 * remainder > unit or (2 * remainder == unit and floor % 2))
    return min(max(rounded + int(table.bias[segment]), 0), 255)


def run_layer(layer, x):
    """From one map [channels, height, width] to the next."""
    r, weights = layer.registers, layer.weights.astype(np.int64)
    side = weights.shape[-1]
    padded = np.pad(x.astype(np.int64), [(0, 0), *[(side // 2,) * 2] * 2], constant_values=r.pad_value)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(1, 2))
    planes = []
    for channel, w in enumerate(weights):
        seen = windows[channel : channel + 1] if r.depth_wise_layer else windows
        a = np.einsum("cyxij,cij->yx", seen, w) + (r.arg_x * seen.sum(axis=(0, 3, 4)) >> r.shr_x)
        a += (r.arg_w * w.sum() >> r.shr_w) + r.arg_add * len(w)
        mul, add, shift = (int(field[channel]) for field in layer.batch_norm)
        planes.append(
            [[activate(layer.activation, (value * mul >> shift) + add) for value in row] for row in a.tolist()]
        )
    return pool(np.array(planes), r.pool_type).astype(np.uint8)


def pool(y, kind):
    if kind == 0:
        return y
    side, stride = (4, 4) if kind in (3, 4, 7) else (2, 1) if kind in (8, 9) else (2, 2)
    result = np.zeros((len(y), y.shape[1] // stride, y.shape[2] // stride), int)
    y = np.pad(y, [(0, 0), (0, 1), (0, 1)], mode="edge")
    for row, column in np.ndindex(result.shape[1:]):
        taps = y[:, row * stride : row * stride + side, column * stride : column * stride + side].reshape(len(y), -1)
        if kind in (1, 3, 9):
            result[:, row, column] = taps.max(axis=1)
        else:
            result[:, row, column] = taps.sum(axis=1) // side**2 if kind in (2, 4, 8) else taps[:, int(kind == 6)]
    return result


def addresses(line, shape):
    c, y, x = np.indices(shape)
    group, rows = 4 if shape[2] <= 16 else 2 if shape[2] <= 32 else 1, -(-shape[2] // 64)
    return 64 * (line + c // group * rows * shape[1] + y * rows) + c % group * (64 // group) + x


def run_model(model, sample, junk):
    """The bytes of each output. `junk(size)` gives what unwritten memory holds."""
    main, ram = junk(model.main_memory), junk(2**21)
    ram[addresses(model.layers[0].layer.registers.image_src_addr, sample.shape)] = sample
    for layer in model.layers:
        result = None
        match layer:
            case v3.Conv():
                registers, geometry = layer.layer.registers, layer.layer.geometry
                y = run_layer(layer.layer, ram[addresses(registers.image_src_addr, geometry.input)])
                ram[64 * registers.image_dst_addr :][: 64 * geometry.output.lines] = junk(64 * geometry.output.lines)
                ram[addresses(registers.image_dst_addr, y.shape)] = y
                if layer.target is not None:
                    result = y.ravel()[:-1] if y.shape[2] % 64 == 0 else y
            case v3.Upload():
                ram[addresses(layer.line, layer.input)] = main[layer.source :][: layer.input.size].reshape(layer.input)
            case v3.AddPadding():
                ram[addresses(layer.line, (layer.channels, 4, 4))[:, 0, 0]] = main[layer.source :][: layer.channels]
            case v3.RemovePadding():
                result = main[layer.source :: 16][: layer.channels].copy()
            case v3.Requantize():
                result = layer.table[main[layer.source :][: layer.count]]
            case v3.QuantizedMaxPool():
                x, result = main[layer.source :][: layer.input.size].reshape(layer.input), np.zeros(layer.output)
                for y_out, x_out in np.ndindex(layer.output[1:]):
                    top, left = np.array([y_out, x_out]) * layer.stride - layer.padding
                    bottom, right = max(top + layer.kernel[0], 0), max(left + layer.kernel[1], 0)
                    result[:, y_out, x_out] = x[:, max(top, 0) : bottom, max(left, 0) : right].max((1, 2), initial=0)
        if result is not None:
            main[layer.target :][: result.size] = result.ravel()
    return [main[output.start :][: output.size] for output in model.outputs]
