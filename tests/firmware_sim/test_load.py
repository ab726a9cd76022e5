import subprocess
import sys

import numpy as np
import pytest

import firmware_sim
from firmware_sim.formats import kfpkg
from firmware_sim.formats.files import swap_words
from tests.support.kmodels import floats_in, v3_of
from tests.support.v4_cases import CASES

V3, V4 = v3_of(floats_in(2), outputs=[(0, 8)]), CASES[0].data
FIRMWARE = kfpkg.Entry(0, "maixpy.bin", b"\x03\0\0\0 no model", firmware=True)


def package(*models):
    return kfpkg.dumps(
        [FIRMWARE, *(kfpkg.Entry(n << 20, f"{n}.kmodel", data) for n, data in enumerate(models, start=3))]
    )


@pytest.mark.parametrize("wrap", [bytes, swap_words, package, lambda data: package(swap_words(data), b"labels")])
@pytest.mark.parametrize(("data", "name"), [(V3, "kmodel v3"), (V4, "kmodel v4")], ids=["v3", "v4"])
def test_the_content_decides(tmp_path, wrap, data, name):
    (tmp_path / "model.bin").write_bytes(wrap(data))

    model = firmware_sim.load(tmp_path / "model.bin")

    assert (model.format, model.file_bytes) == (name, len(data))


def test_the_last_padding_may_be_missing():
    assert firmware_sim.load(V3[:-4]).run(np.float32([[1, 2]]))[0].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("cause", "source"),
    {
        "kmodel v5.*standalone SDK": b"LDMK\x05\0\0\0" + bytes(24),
        "encrypted.*MaixPy": np.random.default_rng(0).bytes(20_000),
        "web page": b"<html>Not found</html>" * 200,
        "empty": b"",
        "holds no model": package(),
        "several files .3.kmodel, 4.kmodel": package(V3, V4),
        "cannot read absent.kmodel": "absent.kmodel",
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(cause, source):
    with pytest.raises(firmware_sim.FirmwareError, match=cause):
        firmware_sim.load(source)


def test_importing_the_package_imports_no_numpy():
    subprocess.run([sys.executable, "-c", "import sys, firmware_sim; assert 'numpy' not in sys.modules"], check=True)
