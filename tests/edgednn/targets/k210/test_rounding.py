import numpy as np
import pytest

from edgednn.graph import Graph, ops
from tests.support.k210_trials import try_on_k210
from tests.support.random_graphs import GraphMaker


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("features", [1, 6, 7])
def test_floats_become_the_nearest_byte_although_maixpy_truncates(version, features):
    make = GraphMaker(features)
    last = make.dense(make.dense(make.node(ops.Input((features,))), 200), 100)
    trial = try_on_k210(Graph([last]), image=False, version=version, count=100)

    assert "Quantize" in [type(layer).__name__ for layer in trial.model.firmware.file.layers]
    assert np.isclose(trial.intended[0], trial.actual[0], atol=1e-3).mean() > 0.9
