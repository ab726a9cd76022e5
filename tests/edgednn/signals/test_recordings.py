import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from edgednn.data import Columns
from edgednn.data.recordings.collection import read_recordings
from edgednn.data.recordings.logs import is_time_series
from edgednn.data.recordings.windows import Windowing, cut
from edgednn.errors import EdgeDNNError
from tests.support.recordings import RATE, beep, beeps, vibration, write_log, write_sound


def whole(recording):
    return recording.read(0, recording.length)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype", "tolerance"),
    [
        ("a.wav", 44100, 2, "PCM_24", 1e-3),
        ("a.WAV", 8000, 1, "PCM_U8", 1e-2),
        ("a.wav", 11025, 6, "FLOAT", 1e-3),
        ("a.flac", 48000, 1, "PCM_16", 1e-3),
        ("a.ogg", 22050, 2, "VORBIS", 3e-2),
    ],
)
def test_any_sound_file_gives_the_same_samples(tmp_path, name, rate, channels, subtype, tolerance):
    path = write_sound(tmp_path / name, beep(440, 1, rate)[:, None].repeat(channels, 1), rate, subtype=subtype)
    (recording,) = read_recordings(path, rate=RATE).items
    np.testing.assert_allclose(whole(recording)[:, 0], beep(440, 1), atol=tolerance)


def test_useless_sounds_are_named_and_left_out(tmp_path):
    beeps(tmp_path, 2)
    write_sound(tmp_path / "low" / "mute.wav", np.zeros(900))
    write_sound(tmp_path / "low" / "empty.wav", np.zeros(0))
    write_sound(tmp_path / "silence" / "zeros.wav", np.zeros(900))
    write_sound(tmp_path / "low" / "counts.wav", beep(440) * 2**15, subtype="FLOAT")
    write_sound(tmp_path / "low" / "stub.wav", beep(440, 0.01))
    (tmp_path / "high" / "broken.wav").write_bytes(b"RIFF\0\0")
    recordings = read_recordings(tmp_path)
    assert [each.label for each in recordings.items] == ["high"] * 2 + ["low"] * 2 + ["silence"] * 3
    for fault in (
        "mute.wav is silent",
        "empty.wav is empty",
        "broken.wav is damaged",
        "counts.wav holds floats",
        "stub.wav has only 80 samples",
    ):
        assert fault in recordings.warnings[0]
    with pytest.raises(EdgeDNNError, match=r"broken\.wav is damaged"):
        read_recordings(tmp_path / "high" / "broken.wav")


def test_a_long_sound_takes_no_more_memory(tmp_path):
    def peak(seconds):
        path = write_sound(tmp_path / f"{seconds}.wav", beep(440, seconds, 16000), 16000)
        tracemalloc.start()
        cut(read_recordings(path, rate=RATE), Windowing(RATE, 1, True, RATE))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(240) < 1.5 * peak(30)


def test_the_window_of_a_clip_holds_its_event(tmp_path):
    path = write_sound(tmp_path / "a.wav", np.concatenate([np.zeros(9000), beep(440), np.zeros(500)]))
    (start,) = cut(read_recordings(path), Windowing(4000, 1, True, RATE)).store.starts
    assert start <= 9000 and start + 4000 >= 11000


def test_each_word_of_a_long_sound_lies_whole_in_its_windows(tmp_path):
    samples, onsets = np.zeros(80000), range(3000, 75000, 7300)
    for onset in onsets:
        samples[onset : onset + 2000] = beep(440)
    recordings = read_recordings(write_sound(tmp_path / "yes.wav", samples))
    starts = Windowing(4000, 1, True, RATE).starts(replace(recordings.items[0], label="yes"))
    shares = np.array([np.square(samples[start : start + 4000]).sum() for start in starts]) / np.square(beep(440)).sum()
    assert len(starts) >= len(onsets) and shares.min() > 0.99


def test_a_short_steady_sound_gives_all_its_windows(tmp_path):
    path = write_sound(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 12000))
    assert cut(read_recordings(path), Windowing(4000, 1, True, RATE)).store.starts.tolist() == [*range(0, 8001, 2000)]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["wave.csv", "punch.csv"], ["punch", "wave"]),
        (["wave_01.csv", "wave (2).csv", "up down.3.csv"], ["up down", "wave", "wave"]),
        (["7_ann_0.csv", "8_ann_0.csv"], ["7", "8"]),
        (["01_wave.csv", "20240301_1200_punch.csv"], ["wave", "punch"]),
        (["punch_2024-03-01T12-00-00.csv", "wave_2024-03-02T09-30-00.csv"], ["punch", "wave"]),
        (["speed1.json.4f2k.csv", "speed2_01.csv"], ["speed1", "speed2"]),
        (["1000rpm.csv", "2000rpm.2.csv"], ["1000rpm", "2000rpm"]),
        (["take1.csv", "take2.csv"], [None, None]),
    ],
)
def test_file_names_give_classes(tmp_path, names, labels):
    for name in names:
        write_log(tmp_path / name, vibration(np.random.default_rng(0), 0.1))
    assert [each.label for each in read_recordings(tmp_path).items] == labels


def test_columns_are_matched_by_name_and_others_named(tmp_path):
    rows = vibration(np.random.default_rng(0), 0.1)
    for name in "abc":
        write_log(tmp_path / "on" / f"{name}.csv", np.column_stack([np.arange(128) * 20, rows]), "timestamp,x,z,y")
    write_log(tmp_path / "off" / "turned.csv", rows[:, ::-1], "Y,z,x")
    write_log(tmp_path / "off" / "short.csv", rows[:, :2], "x,z")
    recordings = read_recordings(tmp_path)
    assert (recordings.rate, recordings.columns.features, len(recordings.items)) == (50, ("x", "z", "y"), 4)
    for recording in recordings.items:
        np.testing.assert_allclose(whole(recording), rows, atol=1e-4)
    assert "short.csv has other columns" in recordings.warnings[0]


def test_file_names_give_splits(tmp_path):
    for name in ("punch_test", "punch_train", "wave_test", "wave_train"):
        write_log(tmp_path / f"{name}.csv", vibration(np.random.default_rng(0), 0.1))
    found = [f"{each.label} {each.split}" for each in read_recordings(tmp_path).items]
    assert found == ["punch test", "punch train", "wave test", "wave train"]


def write_rows(path, header, row, count=100, before=(), after=()):
    """`row` formats a step t, its time s in seconds, and the readings x and y."""
    readings = vibration(np.random.default_rng(0), 0.1, count)[:, :2].round(3)
    rows = [row.format(t=t, s=t / 50, x=x, y=y) for t, (x, y) in enumerate(readings)]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join([header, *before, *rows, *after]))
    return readings


@pytest.mark.parametrize(
    ("header", "row", "channels", "rate"),
    [
        ("time,ecg", "{s},{x}", 1, 50),
        ("Zeit;x;y", "{s};{x};{y}", 2, None),
        ("", "{s},{x},{y}", 2, None),
        ("when,x,y", "2024-03-01T12:00:{s:06.3f},{x},{y}", 2, 50),
        ("user,sensor_id,sequence,x,y", "7,3,{t},{x},{y}", 2, None),
        ("device,x,y,unit", "nano33,{x},{y},g", 2, None),
    ],
)
def test_only_readings_are_read(tmp_path, header, row, channels, rate):
    readings = [write_rows(tmp_path / name / "1.csv", header, row) for name in ("run", "walk")]
    recordings = read_recordings(tmp_path)
    assert (recordings.rate, [each.label for each in recordings.items]) == (rate, ["run", "walk"])
    np.testing.assert_allclose(whole(recordings.items[0]), readings[0][:, :channels], atol=1e-5)


def test_an_identifier_parts_recordings(tmp_path):
    rows = np.column_stack([np.repeat([4, 5, 9], 50), vibration(np.random.default_rng(0), 0.1, 150), np.ones(150)])
    recordings = read_recordings(write_log(tmp_path / "a.csv", rows, "recording_id,x,y,z,label"))
    assert (recordings.columns.features, [each.length for each in recordings.items]) == (("x", "y", "z"), [50] * 3)


def test_a_log_needs_no_labels_though_training_had_them(tmp_path):
    readings = write_rows(tmp_path / "a.csv", "x,y", "{x},{y}")
    (recording,) = read_recordings(tmp_path / "a.csv", columns=Columns(("x", "y"), ("label",))).items
    np.testing.assert_allclose(whole(recording), readings, atol=1e-5)


def test_only_the_first_and_last_row_may_be_cut_off(tmp_path):
    readings = write_rows(path := tmp_path / "a.csv", "", "{x},{y},1.5", before=["3,1.5"], after=["0.1"])
    np.testing.assert_allclose(whole(read_recordings(path).items[0])[:, :2], readings, atol=1e-5)
    write_rows(path, "x,y,z", "{x},{y},1.5", after=["0.1", "1,2,3"])
    with pytest.raises(EdgeDNNError, match="line 102"):
        read_recordings(path)


@pytest.mark.parametrize("row", ["12:00:{s:06.3f} -> {x},{y},{x}", "{x},{y},{x};"])
def test_a_reading_within_text_is_not_lost(tmp_path, row):
    write_rows(tmp_path / "a.csv", "", row)
    with pytest.raises(EdgeDNNError, match="text around its readings"):
        read_recordings(tmp_path / "a.csv")


def test_a_log_of_another_rate_is_named(tmp_path):
    for name, row in (("a", "{s},{x}"), ("b", "{s},{y}"), ("c", "0.{t:02},{x}")):
        write_rows(tmp_path / f"{name}.csv", "time,x", row)
    recordings = read_recordings(tmp_path)
    assert len(recordings.items) == 2 and "c.csv has 100 rows a second, not 50" in recordings.warnings[0]
    with pytest.raises(EdgeDNNError, match="has 50 rows a second, not 200"):
        read_recordings(tmp_path / "a.csv", rate=200)


def test_a_sensor_that_starts_slowly_keeps_its_rate(tmp_path):
    times = np.cumsum(np.where(np.arange(6000) < 50, 0.02, 0.01))
    rows = np.column_stack([times, vibration(np.random.default_rng(0), 0.1, 6000)])
    assert read_recordings(write_log(tmp_path / "a.csv", rows, "time,x,y,z")).rate == pytest.approx(100, abs=1)


def test_a_pause_and_a_label_in_capitals_change_nothing(tmp_path):
    rows = [f"{0.005 * row + 9 * (row > 20):.3f},{row % 7},{'Walk' if row == 30 else 'walk'}" for row in range(80)]
    (tmp_path / "a.csv").write_text("\n".join(["time,x,label", *rows]))
    recordings = read_recordings(tmp_path / "a.csv")
    assert (recordings.rate, [each.length for each in recordings.items]) == (200, [80])


def test_captures_in_one_file_are_told_apart(tmp_path):
    random = np.random.default_rng(0)
    fading = np.exp(-np.arange(90) / 12)[:, None]
    captures = np.concatenate([(3 + vibration(random, 0.02, 90)) * fading for _ in range(20)])
    assert [each.length for each in read_recordings(write_log(tmp_path / "a.csv", captures)).items] == [90] * 20
    steady = write_log(tmp_path / "b.csv", vibration(random, 0.02, 1800))
    assert len(read_recordings(steady).items) == 1


def test_a_labelled_log_is_told_from_a_sorted_table(tmp_path):
    random, labels = np.random.default_rng(0), np.repeat([1, 2, 1], 200)
    log = write_log(tmp_path / "log.csv", np.column_stack([vibration(random, 0.05, 600), labels]), "x,y,z,label")
    table = np.column_stack([random.normal(size=(600, 3)) + labels[:, None], labels])
    assert is_time_series(log, Columns(), None)
    assert not is_time_series(write_log(tmp_path / "table.csv", table, "x,y,z,label"), Columns(), None)
    assert [(each.label, each.length) for each in read_recordings(log).items] == [("1", 200), ("2", 200), ("1", 200)]
