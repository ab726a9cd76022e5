"""A model of sound, from convert to the board's script and the C."""

import json

import numpy as np
import pytest
import soundfile

import edgednn
from edgednn.data.recordings.sounds import for_microphone
from edgednn.errors import EdgeDNNError
from edgednn.outputs.events import EventFinder, Trigger
from tests.support.c_programs import HAS_CROSS_COMPILER, CortexM, run_on_host
from tests.support.converted import cli
from tests.support.deployed import answers, run_card
from tests.support.recordings import beep, beep_listener, dense_model, two_beeps, vibration, write_log, write_sound


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return beep_listener(tmp_path_factory.mktemp("listener"))


@pytest.fixture
def stream(tmp_path):
    return two_beeps(tmp_path / "stream.wav")


@pytest.mark.parametrize("target", ["k210", "tflite"])
def test_a_clip_gets_an_answer_and_a_long_sound_events(build, stream, tmp_path, target):
    clip = write_sound(tmp_path / "clip.flac", beep(2500, rate=44100), 44100)
    short, long = edgednn.run([clip, stream], build, target=target)
    assert (short.label, short.events) == ("high", None)
    assert [event.label for event in long.events] == ["low", "high"]
    assert all(event.start < time < event.end for event, time in zip(long.events, (1.125, 2.625), strict=True))


@pytest.mark.parametrize("dtype", ["float64", "int16"])
def test_an_array_is_run_as_its_file_is(build, stream, dtype):
    (of_file,), (of_array,) = edgednn.run(stream, build), edgednn.run(soundfile.read(stream, dtype=dtype)[0], build)
    assert of_array.events == of_file.events
    with pytest.raises(EdgeDNNError, match="too large"):
        edgednn.run(soundfile.read(stream, dtype="int32")[0], build)
    with pytest.raises(EdgeDNNError, match=r"takes \(2600, 1\)"):
        edgednn.run(np.zeros((2, 3000), dtype), build)


def test_run_prints_events_with_their_times(build, stream):
    assert " s: high (" in cli("run", stream, "-m", build.manifest_path).output
    (result,) = json.loads(cli("run", stream, "-m", build.manifest_path, "--json").output)["results"]
    assert result["events"][0]["time"] == pytest.approx(1.125, abs=0.2)


def test_verify_counts_misses_and_false_alarms(build, stream):
    stream.with_suffix(".txt").write_text("1.0\t1.25\tlow\n3.3\t3.7\tlow\n")
    samples, rate = soundfile.read(stream)
    write_sound(stream, samples + np.random.default_rng(0).normal(0, 1e-4, len(samples)), rate)
    for file in edgednn.verify(build, stream, native=False).files:
        assert (file.stream.events, file.stream.misses, file.stream.false_alarms) == (2, 1, 1)
        assert file.stream.false_alarms_per_hour == pytest.approx(3600 / 3.75)


def test_an_event_fires_once_and_again_after_it_has_ended():
    finder = EventFinder(Trigger(("a", "b"), 0.75, 0.6))
    for step, first in enumerate([0.5, 1, 1, 0.4, 1, 0.5, 0.5, 1, 1]):
        finder.add(np.array([first, 0]), step, step + 1)
    assert [(event.start, event.end) for event in finder.events] == [(1, 6), (7, 9)]


def test_the_script_names_what_the_microphone_hears(build, stream, tmp_path):
    (card := tmp_path / "card").mkdir()
    assert cli("deploy", build.manifest_path, "--sd", card).exit_code == 0
    run = run_card(card, sound=for_microphone(stream))
    assert [line.split()[0] for line in answers(run)] == ["low", "high"]


def test_the_released_firmware_hears_the_same(build, stream, tmp_path, firmware_images):
    image = next(path for path in firmware_images if "kmodel_v4" in path.name)
    (card := tmp_path / "card").mkdir()
    assert cli("deploy", build.manifest_path, "--sd", card).exit_code == 0
    output = cli("sim", next(card.glob("*.py")), "--sd", card, "--firmware", image, "--microphone", stream).output
    assert [line.split()[0] for line in output.splitlines() if line.endswith("%)")] == ["low", "high"]


def test_the_c_finds_the_same_events(build, stream, tmp_path):
    assert cli("export", build.manifest_path, "--standalone", "--name", "m", "-o", tmp_path).exit_code == 0
    main = """#include <stdio.h>
    #include "m.h"
    int main(void) {
        int16_t samples[100];
        for (int at = 100; fread(samples, sizeof samples, 1, stdin); at += 100) {
            const int event = m_listen(samples, 100);
            if (event >= 0) printf("%s %d\\n", m_label(event), at);
        }
        return 0;
    }"""
    written = run_on_host(tmp_path, main, tmp_path / "m.c", stdin=soundfile.read(stream, dtype="int16")[0].tobytes())
    (result,), spec = edgednn.run(stream, build, target="tflite"), build.manifest.input
    due = [-(-(round(event.start * spec.rate) + spec.length) // 100) * 100 for event in result.events]
    assert written.decode().splitlines() == [f"low {due[0]}", f"high {due[1]}"]


@pytest.mark.skipif(not HAS_CROSS_COMPILER, reason="needs arm-none-eabi-gcc")
def test_the_estimated_memory_includes_the_front_end(build, tmp_path):
    result = edgednn.export(build, tmp_path, "m", standalone=True)
    chip = CortexM(result.source)
    _, stack = chip.profile(np.zeros(1, np.int8), action=lambda: chip.call("listen", chip.scratch, 3000))

    assert chip.static_bytes + stack <= result.ram_bytes <= chip.static_bytes + stack + 1024
    assert result.flash_bytes == pytest.approx(chip.flash_bytes, rel=0.15)
    (file,) = edgednn.inspect(build, target="tflite").files
    assert file.standalone.ram_bytes == result.ram_bytes
    (short,) = edgednn.inspect(build, target="tflite", ram=result.ram_bytes - 1, flash=result.flash_bytes).files
    assert "--standalone" not in short.verdict.summary


def test_the_export_for_tflite_micro_has_the_front_end(build, tmp_path):
    exported, model = edgednn.export(build, tmp_path, "m"), edgednn.load(build, "tflite")
    counts = np.rint(beep(900, model.input.length / 8000) * 2**15 + np.random.default_rng(0).normal(0, 99, 2600))
    main = f"""#include <stdio.h>
    #include "{exported.header.name}"
    int main(void) {{
        static int16_t samples[M_WINDOW_SAMPLES];
        static int8_t input[M_INPUT_SIZE];
        if (fread(samples, sizeof samples, 1, stdin)) m_encode_samples(samples, input);
        return !fwrite(input, sizeof input, 1, stdout);
    }}"""
    written = run_on_host(tmp_path, main, exported.source, stdin=counts.astype(np.int16).tobytes())
    wanted = model.firmware_input(counts[None, :, None] / 2**15).ravel()
    np.testing.assert_allclose(np.frombuffer(written, np.int8), wanted, atol=1)


def test_the_report_shows_spectrograms(build, tmp_path):
    page = edgednn.report(build, build.manifest_path.parent / "data", tmp_path, native=False).path.read_text()
    assert page.count("data:image/png") >= 24 and "0 of 16 events are missed" in page


@pytest.mark.parametrize(
    ("front_end", "message"),
    [
        (None, "--front-end"),
        ("frame=200,hop=160,band=8", "did you mean bands"),
        ("frame=200,hop=160,bands=7", "7 values for each frame"),
        ("mlperf,hop=999", "hop should be"),
    ],
)
def test_a_wrong_front_end_is_explained(build, tmp_path, front_end, message):
    folder = build.manifest_path.parent
    with pytest.raises(EdgeDNNError, match=message):
        edgednn.convert(folder / "beeps.onnx", folder / "data", tmp_path, front_end=front_end)


def test_a_sound_model_refuses_a_log(build, tmp_path):
    with pytest.raises(EdgeDNNError, match="takes sound"):
        edgednn.run(write_log(tmp_path / "a.csv", np.eye(20, 3)), build)


def test_a_model_of_raw_readings_takes_a_log(tmp_path):
    random = np.random.default_rng(0)
    weights, rows = random.normal(0, 0.01, (60, 2)), vibration(random, 0.1, 600)
    model = dense_model(tmp_path / "raw.onnx", weights, [0, 0], [60])
    build = edgednn.convert(model, write_log(tmp_path / "log.csv", rows), tmp_path)
    (result,) = edgednn.run(write_log(tmp_path / "one.csv", rows[:20, ::-1], "az,ay,ax"), build)
    powers = np.exp(rows[:20].ravel() @ weights)
    np.testing.assert_allclose(result.outputs[0].values, powers / powers.sum(), atol=0.02)
    (card := tmp_path / "card").mkdir()
    assert cli("deploy", build.manifest_path, "--sd", card).exit_code == 0
    assert cli("export", build.manifest_path, "--standalone", "--name", "m", "-o", tmp_path).exit_code == 0
    run_on_host(tmp_path, '#include "m.h"\nint main(void) { return !m_self_test(); }', tmp_path / "m.c")


def test_a_narrow_table_is_no_log_to_a_model_of_features(tmp_path):
    random = np.random.default_rng(0)
    model = dense_model(tmp_path / "wide.onnx", random.normal(0, 0.1, (60, 2)), [0, 0], [60])
    build = edgednn.convert(model, random.normal(size=(50, 60)).astype(np.float32), tmp_path)
    with pytest.raises(EdgeDNNError, match="takes 60 values"):
        edgednn.run(write_log(tmp_path / "log.csv", vibration(random, 0.1)), build)
