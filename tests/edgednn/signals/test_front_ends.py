"""One front end, three implementations, and TensorFlow's as the oracle."""

import numpy as np
import pytest

from edgednn.deploy.standalone.sources import FILTERS
from edgednn.graph import Graph, Node, ops
from edgednn.inputs.signals import SignalInput
from edgednn.inputs.signals.front_end import FrontEnd
from edgednn.inputs.signals.prelude import Prelude
from edgednn.inputs.signals.sound import SoundInput
from edgednn.options import Options
from edgednn.quantize.contract import Quantized
from edgednn.targets.k210 import K210
from edgednn.targets.k210.encoding import encode
from edgednn.targets.k210.front_end import with_front_end
from edgednn.templates import render
from tests.support.c_programs import run_on_host


def random_case(seed):
    """A prelude, and two windows of counts for it: a loud one and a quiet one."""
    random, is_sound = np.random.default_rng(seed), seed % 2
    frame, channels = int(random.choice([8, 25, 64, 200, 256, 480])), 1 if is_sound else int(random.integers(1, 5))
    bands = int(random.integers(2, min(frame // 2, 20) + 1))
    coefficients, levels = int(random.integers(2) * random.integers(1, bands)), int(random.integers(5)) * (not is_sound)
    each = ((coefficients or bands) + levels) * channels if seed % 3 else 1
    front_end = FrontEnd(
        frame,
        int(random.integers(1, frame + 1)),
        bands,
        "mel" if is_sound else "log",
        power=int(random.integers(1, 3)),
        floor=1e-4,
        coefficients=coefficients,
        peak=seed % 4 == 1,
        levels=levels,
        mean=tuple(random.normal(size=each)),
        std=tuple(random.uniform(1, 2, each)),
    )
    prelude = Prelude(front_end, front_end.length(int(random.integers(1, 6))), channels, 2**-15 if is_sound else 1.0)
    noise = random.normal(0.2, 1, (2, prelude.length, channels))
    counts = np.rint(noise * [[[20_000]], [[30]]]).clip(-(2**15), 2**15 - 1) if is_sound else noise * [[[90]], [[0.01]]]
    return prelude, counts.astype(np.float32)


def test_mlperf_is_the_recipe_of_tensorflow():
    import tensorflow as tf

    spec = SoundInput.stated(Options(front_end="mlperf"), (49, 10, 1))
    samples = np.random.default_rng(0).normal(0, 0.05, (2, spec.length)).astype(np.float32)
    spectra = tf.abs(tf.signal.stft(samples / samples.max(axis=1, keepdims=True), 480, 320))
    bands = spectra @ tf.signal.linear_to_mel_weight_matrix(40, 257, 16000, 20, 4000)
    wanted = tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(bands + 1e-6))[..., :10]
    np.testing.assert_allclose(spec.to_source(samples[..., None])[..., 0], wanted, atol=2e-4)


@pytest.mark.parametrize("seed", range(16))
def test_a_kmodel_computes_the_same_features(seed):
    prelude, counts = random_case(seed)
    wanted = prelude.front_end(counts * prelude.step)
    entry = Node(ops.Input(wanted.shape[1:]), (), "features")
    graph = with_front_end(Graph((Node(ops.Reshape((entry.size,)), (entry,), "flat"),)), prelude)
    data = encode(Quantized(graph, {}, {}, {}), 4).data
    firmware = K210.load(data)
    (found,) = firmware.run(counts.reshape(2, *firmware.input.shape))
    np.testing.assert_allclose(found.reshape(wanted.shape), wanted, atol=5e-3)
    assert not K210.findings(data)


@pytest.mark.parametrize("seed", range(8))
def test_the_c_computes_the_same_features(seed, tmp_path):
    prelude, counts = random_case(seed)
    front_end, sample = prelude.front_end, "float" if prelude.step == 1 else "int16_t"
    (tmp_path / "main.jinja").write_text(
        """{% import path as part %}#include <stdint.h>
        #include <stdio.h>
        #include <string.h>
        {{ part.functions(p, sample) }}
        int main(void) {
            static {{ sample }} x[{{ p.length * p.channels }}];
            float row[{{ (f.bands + f.levels) * p.channels }}];
            while (fread(x, sizeof x, 1, stdin)) for (int t = 0; t < {{ p.frames }}; ++t) {
                float peak = 1;
                for (int i = 0; i < {{ p.length }}; ++i) peak = x[i] > peak ? x[i] : peak;
                for (int c = 0; c < {{ p.channels }}; ++c) analyse_frame(x + t * {{ f.hop * p.channels }} + c, row + c);
                finish_frame(row, {{ part.peak_gain(p, "peak") if f.peak else 1 }});
                fwrite(row, 4, {{ f.features * p.channels }}, stdout);
            }
            return 0;
        }
        """
    )
    main = render(
        tmp_path / "main.jinja", FILTERS, path=str(SignalInput.c_front_end), p=prelude, f=front_end, sample=sample
    )
    written = run_on_host(
        tmp_path, main, stdin=counts.astype(sample.removesuffix("_t").replace("float", "f4")).tobytes()
    )
    wanted = front_end(counts * prelude.step)
    np.testing.assert_allclose(np.frombuffer(written, np.float32).reshape(wanted.shape), wanted, atol=5e-3)
