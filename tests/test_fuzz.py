"""The first cases of tools/fuzz.py's campaign, without its caps."""

from contextlib import chdir

from tests.support import fuzz_seeds
from tools.fuzz_targets import is_refused

CASES = {
    "manifest": 120,
    "sound": 40,
    "motion": 40,
    "exported-labels": 60,
    "data-yaml": 40,
    "zipped-data": 40,
    "labels": 20,
    "teachable-zip": 15,
    "onnx-metadata": 6,
    "tflite-metadata": 15,
    "post-processing": 20,
    "onnx-recurrent": 5,
    "tflite-recurrent": 8,
    "firmware": 12,
}


def test_damaged_files_end_in_a_result_or_an_explained_error(tmp_path):
    fuzz_seeds.make(seeds := tmp_path / "seeds")
    for target, count in CASES.items():
        refused = 0
        for number in range(count):
            (folder := tmp_path / f"{target}-{number}").mkdir()
            with chdir(folder):
                refused += is_refused(target, number, seeds)
        # If all were refused, the damage would not be what they are refused for.
        assert refused < count, target
