import json
from itertools import groupby

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import edgednn
from edgednn.data.recordings.sounds import for_microphone
from edgednn.errors import EdgeDNNError
from edgednn.outputs.anomaly import area_under_curve, healthy_classes
from edgednn.training import train
from edgednn.training.recipe import AugmentSettings
from edgednn.training.signals.augmentation import augment_signals, holds_events
from tests.support.c_programs import run_on_host
from tests.support.converted import cli
from tests.support.deployed import answers, run_card
from tests.support.recordings import beep, beeps, vibration, write_log, write_sound
from tests.support.training import job_for


def machines(folder, cycles, count=12, rows=128):
    random = np.random.default_rng(0)
    for name, each in cycles.items():
        for number in range(count):
            write_log(folder / name / f"{number}.csv", vibration(random, each, rows))
    return folder


def sample_ranges(examples):
    store = examples.dataset.store
    for row in examples.dataset.rows:
        recording = store.recordings.items[store.owners[row]]
        yield recording.track.name, recording.start + store.starts[row]


@pytest.mark.parametrize("count", [1, 8])
def test_no_sample_is_in_two_splits(tmp_path, count):
    job = job_for(machines(tmp_path, {"slow": 0.05, "fast": 0.3}, count, rows=4000 // count + 600))
    seen = [
        {(name, start + step) for name, start in sample_ranges(examples) for step in range(job.input.length)}
        for examples in (job.split.train, job.split.validation, job.split.test)
    ]
    assert all(seen) and sum(map(len, seen)) == len(set().union(*seen))
    files = [{name for name, _ in each} for each in seen]
    assert bool(files[0] & files[2]) == (count == 1) == any("flatter" in warning for warning in job.warnings)


def test_the_settings_for_sound_follow_the_data(tmp_path):
    job = job_for(beeps(tmp_path), input={"coefficients": 10})
    assert (job.input.kind, job.input.rate, job.input.shape[1]) == ("sound", 8000, 10)
    assert job.recipe.augment.gaps
    features = job.input.to_source(job.split.train.samples)
    np.testing.assert_allclose([features.mean(), features.std()], [0, 1], atol=0.01)


def test_a_window_that_lost_its_event_has_no_class():
    windows = np.pad(beep(440, 0.1), 1600)[None, :, None].repeat(200, 0).astype(np.float32)
    targets, settings = np.tile(np.float32([1, 0, 0]), (200, 1)), AugmentSettings(shift=0.1, gaps=0.5)
    moved, wanted = augment_signals(windows, targets, ("a", "noise", "b"), True, settings, np.random.default_rng(0))
    kept = np.square(moved).sum(axis=(1, 2)) / np.square(windows[0]).sum()
    assert holds_events(windows) and (kept < 0.1).any()
    np.testing.assert_array_equal(wanted[kept < 0.1].argmax(axis=1), 1)
    np.testing.assert_array_equal(wanted[kept > 0.99, 0], 1)


def test_words_are_mixed_with_rumble_and_with_the_background_class():
    time, random = np.arange(4000) / 8000, np.random.default_rng(0)
    windows = np.sin(2 * np.pi * np.tile([[440], [3000]], (50, 1)) * time)[..., None].astype(np.float32)
    targets = np.tile(np.eye(2, dtype=np.float32), (50, 1))
    mixed, _ = augment_signals(windows, targets, ("word", "noise"), True, AugmentSettings(noise=0.5), random)
    loudest = np.abs(np.fft.rfft((mixed - windows)[::2, :, 0])).argmax(axis=1) * 2
    assert np.sum(loudest == 3000) == 25 and np.sum(loudest < 100) > 12


def test_a_class_among_the_readings_is_refused(tmp_path):
    for state, name in enumerate(("slow", "fast")):
        rows = np.column_stack([vibration(np.random.default_rng(state), 0.1, 2000), np.full(2000, state)])
        write_log(tmp_path / f"{name}.csv", rows, "x,y,z,state")
    with pytest.raises(EdgeDNNError, match="column 'state' holds whole numbers that hardly change"):
        job_for(tmp_path)
    assert job_for(tmp_path, data={"features": ["x", "y", "z"]}).input.channels == 3


def test_motion_is_learnt_and_deployed(tmp_path):
    trained = train(machines(tmp_path / "data", {"slow": 0.05, "fast": 0.3}), tmp_path, training={"epochs": 20})
    assert [file.scores.top1 for file in trained.verification.files] == [100, 100]
    (card := tmp_path / "card").mkdir()
    assert cli("deploy", trained.build.manifest_path, "--sd", card).exit_code == 0
    rows = vibration(np.random.default_rng(1), 0.3, 1000).round(3).tolist()
    edit = lambda text: f"ROWS = {rows}\n" + text.replace("return [0.0] * 3", "return ROWS.pop()")  # noqa: E731
    assert [line.split()[0] for line in answers(run_card(card, frames=5, edit=edit))] == ["fast"]


def test_anomalies_are_found_from_healthy_recordings_alone(tmp_path):
    trained = train(machines(tmp_path / "data", {"idle": 0.05, "busy": 0.3}, 30), tmp_path, task="anomaly")
    faults = machines(tmp_path / "later", {"busy": 0.3, "worn": 0.17}, 10)
    for file in edgednn.verify(trained, faults, native=False).files:
        assert (file.scores.auc, file.scores.top1) == (1, 100)
    output = cli("run", faults / "worn" / "0.csv", "-m", trained.build.manifest_path, "--json").output
    (answer,) = json.loads(output)["results"][0]["outputs"]
    assert answer["anomaly"] and answer["score"] > answer["threshold"]


def hum(random, seconds):
    time = np.arange(round(seconds * 8000)) / 8000
    return 0.1 * np.sin(2 * np.pi * (200 * time + random.random())) + random.normal(0, 0.01, len(time))


def test_a_steady_sound_is_never_padded_with_silence(tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        write_sound(tmp_path / "data" / f"{number}.wav", hum(random, random.uniform(0.6, 0.9)))
    build = train(tmp_path / "data", tmp_path, task="anomaly").build
    samples = hum(random, 5)
    samples[16000:24000] += beep(3000, 1)
    stream = write_sound(tmp_path / "stream.wav", samples)
    ((event,),) = (result.events for result in edgednn.run(stream, build))
    assert 1 < event.start < 2 and 3 < event.end < 4
    (card := tmp_path / "card").mkdir()
    assert cli("deploy", build.manifest_path, "--sd", card).exit_code == 0
    verdicts = [line.split()[0] for line in answers(run_card(card, frames=25, sound=for_microphone(stream)))]
    assert [verdict for verdict, _ in groupby(verdicts)] == ["normal", "anomaly", "normal"]
    main = """#include <stdio.h>
    #include "m.h"
    int main(void) {
        int16_t sample;
        for (int at = 0; fread(&sample, 2, 1, stdin); ++at) if (!m_listen(&sample, 1)) printf("%d", at / 8000);
        return 0;
    }"""
    source = edgednn.export(build, tmp_path, "m", standalone=True).source
    assert run_on_host(tmp_path, main, source, stdin=np.int16(samples * 2**15).tobytes(), flags=()) == b"2"


def test_the_window_fits_into_steady_recordings_and_has_room_for_events(tmp_path):
    random = np.random.default_rng(0)
    for number in range(24):
        write_sound(tmp_path / "hums" / "ab"[number % 2] / f"{number}.wav", hum(random, 0.6 + number / 100))
        write_log(tmp_path / "logs" / "ab"[number % 2] / f"{number}.csv", vibration(random, 0.1, 200 + 4 * number))
    hums, logs, words = (job_for(path).input for path in (tmp_path / "hums", tmp_path / "logs", beeps(tmp_path / "b")))
    assert hums.steady and hums.length <= 0.61 * 8000 and logs.length <= 204
    assert not words.steady and words.length > len(beep(440))


def test_recordings_without_classes_get_a_hint(tmp_path):
    for number in range(8):
        write_log(tmp_path / f"{number}.csv", vibration(np.random.default_rng(number), 0.1))
    with pytest.raises(EdgeDNNError, match="--task anomaly"):
        job_for(tmp_path)


@pytest.mark.parametrize(
    ("names", "healthy"),
    [
        (["abnormal", "normal", "rattle"], ("normal",)),
        (["fast", "fast_unbalanced", "Bearing fault"], ("fast",)),
        (["not_ok", "OK"], ("OK",)),
    ],
)
def test_names_tell_healthy_classes(names, healthy):
    assert healthy_classes(names) == healthy


def test_the_auc_is_that_of_scikit_learn():
    random = np.random.default_rng(0)
    faulty = random.random(200) < 0.3
    scores = (random.normal(size=200) + faulty).round(1)
    assert area_under_curve(scores, faulty) == pytest.approx(roc_auc_score(faulty, scores))
