from dataclasses import replace

import numpy as np
import pytest

from firmware_sim import k210
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats import kpu
from tests.support.kmodels import copy_layer, floats_in, place, v3_of, v4_of
from tests.support.v4_cases import SHAPE, Q

MAP = kpu.Map(3, 4, 6)
COPY = copy_layer(MAP)
HARDWARE_ONLY = [
    *("int_en", "ram_flag", "o_ch_num_coef", "load_para", "dma_burst_size", "bwsx_base_addr", "load_coor"),
    *("load_time", "para_size", "para_start_addr", "coef_column_offset", "coef_row_offset", "channel_switch_addr"),
    *("row_switch_addr", "coef_size", "coef_group", "load_act", "active_addr", "wb_channel_switch_addr"),
    *("wb_row_switch_addr", "wb_group", "send_data_out", "channel_byte_num", "dma_total_byte"),
]


def findings(*layers, outputs=((0, MAP.size),), strict=False):
    return "\n".join(map(str, k210.check(v3_of(*layers, outputs=outputs), strict)))


@pytest.mark.parametrize("name", HARDWARE_ONLY)
def test_every_hardware_only_field_is_recomputed(name):
    right = getattr(COPY.registers, name)
    layer = replace(COPY, registers=COPY.registers._replace(**{name: right ^ 1}))

    assert findings(v3.Conv(layer, 0)) == f"layer 0: {name} is {right ^ 1}, not {right}"


@pytest.mark.parametrize(
    ("layer", "problem"),
    [
        (copy_layer(kpu.Map(3, 300, 6)), "input height is 300"),
        (copy_layer(kpu.Map(12, 4, 6), pool=kpu.Pool.MAX_2), "output width is 3"),
        (replace(COPY, activation=kpu.Activation.of([(0, -5, 20, 0)])), "slope is negative"),
        (replace(COPY, activation=kpu.Activation.of([(9, 5, 20, 0), (0, 5, 20, 0)])), "ascending"),
        (replace(COPY, activation=COPY.activation._replace(bias=np.ones(16, int))), "segment 0"),
        (replace(COPY, batch_norm=kpu.BatchNorm(np.full(3, 2**22), np.zeros(3), np.zeros(3))), "36 bits"),
    ],
)
def test_a_layer_outside_the_envelope_is_found(layer, problem):
    assert problem in findings(v3.Conv(layer, 0))


def test_a_gap_between_maps_may_meet_only_zero_weights():
    def joined(picks):
        both = copy_layer(MAP._replace(channels=7), 1000, 0, picks=picks)
        return findings(v3.Conv(COPY), v3.Conv(copy_layer(MAP, 0, 1000 + MAP.lines)), v3.Conv(both, 0))

    assert joined([0, 2, 4]) == ""
    assert joined([0, 3, 4]) == "layer 2: 24 unwritten bytes in bytes 64,000 to 64,512 of KPU RAM reach an output"


def test_only_the_first_pixel_of_a_padded_vector_is_defined():
    def picked(pixel):
        dense = v3.Conv(copy_layer(kpu.Map(3, 4, 4), 2000, 3000), 128)
        layers = v3.Conv(COPY, 0), v3.AddPadding(0, 2000, 3), dense, v3.RemovePadding(128 + pixel, 0, 3)
        return findings(*layers, outputs=[(0, 3)])

    assert picked(0) == ""
    assert "layer 2: 3 unwritten bytes" in picked(1)


def test_the_bytes_on_which_the_runtimes_disagree_must_not_matter():
    wide, odd = v3.Conv(copy_layer(kpu.Map(1, 4, 64)), 0), copy_layer(kpu.Map(1, 5, 5))

    assert findings(wide, outputs=[(0, 255)]) == ""
    assert "does not copy the last byte" in findings(wide, outputs=[(0, 256)])
    assert "overruns" in findings(v3.Conv(odd, 24), v3.Conv(odd, 0), outputs=[(0, 49)])
    assert "DMA needs a multiple of 8" in findings(v3.Conv(odd, 4), outputs=[(4, 25)])


def test_the_limits_of_maixpy_are_found():
    softmax = v3.Softmax(0, 0, 4)

    assert "in a row" in findings(floats_in(4), *[softmax] * 16, outputs=[(0, 16)])
    assert "output 0 is uint8" in findings(v3.Conv(COPY, 0), v3.Dequantize(0, 512, 4, 1, 0))
    assert "type 21" in findings(v3.Conv(COPY, 512), v3.QuantizedFlatten(512, 0, MAP))
    assert findings(floats_in(4), softmax, outputs=[(0, 24)]) == "8 bytes of output 0 are never written"


def test_bugs_that_published_files_meet_are_found_on_request():
    dense = v3.FullyConnected(0, 64, 4, 1, 1, np.ones(4), [0])
    add = v3.QuantizedAdd(0, 0, 0, 72, v3.Rescale(-1, 1, 0), v3.Rescale(0, 1, 0), v3.Rescale(0, 1, 1))

    assert findings(dense, outputs=[(64, 4)]) == findings(v3.Conv(COPY, 0), add) == ""
    assert "ignores its activation" in findings(dense, outputs=[(64, 4)], strict=True)
    assert "rounds wrongly" in findings(v3.Conv(COPY, 0), add, strict=True)


def test_v4_bugs_are_found():
    source, target = place(0, Q.ravel()[:7]), place(512, Q.ravel()[:7])
    data = v4_of(v4.MemoryCopy(source, target), source=place(0, Q), shape=SHAPE, outputs=[target])

    assert list(map(str, k210.check(data))) == [
        "output 0 is uint8, but MaixPy takes it for float32",
        "layer 0: the firmware does not copy the last 3 bytes",
        "3 bytes of output 0 are never written",
    ]


def test_a_file_that_cannot_be_read_is_a_finding():
    assert "cut short" in k210.check(v3_of(v3.Conv(COPY, 0), outputs=[(0, 8)])[:100])[0].message
