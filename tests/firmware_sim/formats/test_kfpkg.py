import io
import re
import zipfile

import pytest

from firmware_sim import FirmwareError
from firmware_sim.formats import kfpkg


def package(listing, **members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"flash-list.json": listing, **members}.items():
            archive.writestr(name, content)
    return data.getvalue()


def test_a_package_reads_back_and_suits_the_line_patching_of_kflash():
    entries = [kfpkg.Entry(0, "maixpy.bin", b"code", firmware=True), kfpkg.Entry(0x300000, "m.kmodel", b"model")]

    data = kfpkg.dumps(entries)

    assert kfpkg.loads(data) == entries
    listing = zipfile.ZipFile(io.BytesIO(data)).read("flash-list.json").decode()
    assert re.findall(r'^ *"address": (\d+),$', listing, re.MULTILINE) == ["0", "3145728"]


def test_a_list_saved_on_windows_with_a_hexadecimal_address_is_read():
    listing = '\ufeff{"files": [{\r\n"address" : 0x00300000,\r\n"bin": "m", "sha256Prefix": false}]}'

    assert kfpkg.loads(package(listing, m=b"model")) == [kfpkg.Entry(0x300000, "m", b"model")]


def test_early_packages_are_compressed_with_lzma():
    data, model = io.BytesIO(), bytes(range(256)) * 100
    with zipfile.ZipFile(data, "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("m", model)
        archive.writestr("flash-list.json", '{"files": [{"address": 4096, "bin": "m"}]}')

    assert kfpkg.loads(data.getvalue()) == [kfpkg.Entry(4096, "m", model)]
    with pytest.raises(FirmwareError, match="damaged"):
        kfpkg.loads(data.getvalue()[:50] + bytes(20) + data.getvalue()[70:])


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        ("{", "damaged"),
        ("[" * 100_000, "damaged"),
        ("[]", 'no list of "files"'),
        ('{"files": [{"address": "0", "bin": "m"}]}', 'numeric "address"'),
        ('{"files": [{"address": 0, "bin": "../m"}]}', "has no ../m"),
        (" " * 2**21, "too large"),
    ],
    ids=range(6),
)
def test_a_bad_list_is_explained(listing, cause):
    with pytest.raises(FirmwareError, match=cause):
        kfpkg.loads(package(listing, m=b"model"))
