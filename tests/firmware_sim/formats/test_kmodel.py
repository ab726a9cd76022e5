from dataclasses import replace

import numpy as np
import pytest

from firmware_sim import FirmwareError
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats import kpu
from tests.support.kmodels import copy_layer, random_v3
from tests.support.v4_cases import CASES


def test_reading_and_writing_again_changes_nothing():
    files = [(v3, v3.dumps(random_v3(np.random.default_rng(seed)))) for seed in range(20)]
    for module, data in [*files, *((v4, case.data) for case in CASES)]:
        assert module.dumps(module.loads(data)) == data


@pytest.mark.parametrize(("module", "name"), [(v3, "facedetect-v3"), (v3, "yolo20-v3"), (v4, "ulffd_landmark")])
def test_a_published_file_is_written_again_but_for_a_few_unused_words(corpus, module, name):
    data = (corpus / "kmodel" / f"{name}.kmodel").read_bytes()

    written = module.dumps(module.loads(data))

    assert (np.frombuffer(written, "<u4", len(data) // 4) != np.frombuffer(data, "<u4")).sum() <= 5


def test_a_value_too_wide_for_its_field_is_refused():
    layer = copy_layer(kpu.Map(1, 4, 4))

    with pytest.raises(FirmwareError, match="image_dst_addr = 32768 does not fit"):
        layer.registers._replace(image_dst_addr=32768).pack()
    with pytest.raises(FirmwareError, match="24-bit field"):
        replace(layer, batch_norm=layer.batch_norm._replace(mul=np.array([2**23]))).blocks()


@pytest.mark.parametrize(("inputs", "outputs"), [(256, 832), (512, 384), (1024, 192)])
def test_weight_loads_limit_the_outputs_of_a_3x3_layer(inputs, outputs):
    def problems(channels):
        return kpu.Geometry(kpu.Map(inputs, 4, 4), channels, 3).problems()

    assert problems(outputs) == []
    assert problems(outputs + 1) == ["the number of weight loads is 65; the KPU takes 1 to 64"]
