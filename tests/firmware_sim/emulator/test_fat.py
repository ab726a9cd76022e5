import struct

import pytest

from firmware_sim import FirmwareError
from firmware_sim.emulator.fat import SECTOR, FolderDisk

LONG_NAME = "a model, größer than one entry.kmodel"
CONTENT = bytes(range(251)) * 300


class Volume:
    """Finds its way about the disk from the boot sector, as a driver would."""

    def __init__(self, disk):
        self.disk = disk
        (start,) = struct.unpack_from("<I", disk.read(0), 454)
        self.per_cluster, reserved, tables, table_sectors, root = struct.unpack_from("<13xBHB19xI4xI", disk.read(start))
        self._data = start + reserved + tables * table_sectors
        self.root = self.sector_of(root)

    def sector_of(self, cluster):
        return self._data + (cluster - 2) * self.per_cluster

    def entries(self):
        listing = self.disk.read(self.root)
        return [bytearray(listing[at : at + 32]) for at in range(0, SECTOR, 32) if listing[at]]

    def rewrite(self, entries):
        self.disk.write(self.root, b"".join(entries).ljust(SECTOR, b"\0"))


@pytest.fixture
def card(tmp_path):
    folder = tmp_path / "card"
    (folder / "z").mkdir(parents=True)
    (folder / "z" / "loop").symlink_to(folder)
    (folder / LONG_NAME).write_bytes(CONTENT)
    (folder / "MAIN.PY").write_text("mine")
    return folder


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_file_lies_where_its_entry_says_under_its_long_name(card):
    volume = Volume(FolderDisk(card, {"main.py": b""}))
    *long, short = volume.entries()[:4]
    cluster, size = struct.unpack_from("<HI", short, 26)

    name = b"".join(entry[1:11] + entry[14:26] + entry[28:] for entry in reversed(long)).decode("utf-16-le")
    sectors = [volume.disk.read(volume.sector_of(cluster) + number) for number in range(-(-size // SECTOR))]
    assert (name.partition("\0")[0], b"".join(sectors)[:size]) == (LONG_NAME, CONTENT)


def test_renaming_and_writing_reach_the_folder_but_not_what_an_overlay_hides(card):
    disk = FolderDisk(card, {"main.py": b"ours"})
    volume = Volume(disk)
    entries = volume.entries()
    for entry in entries[:3]:
        entry[0] = 0xE5
    entries[3][:13] = b"NEW     BIN\x20\x18"
    volume.rewrite(entries)
    for entry in entries[3], entries[-1]:
        disk.write(volume.sector_of(entry[26]), b"!" * SECTOR)

    disk.save()

    assert files(card) == {"new.bin": b"!" * SECTOR + CONTENT[SECTOR:], "MAIN.PY": b"mine"}
    assert (card / "z" / "loop").is_symlink()


def test_a_name_that_would_leave_the_folder_is_not_saved(card):
    disk = FolderDisk(card, {})
    volume, before = Volume(disk), files(card)
    volume.rewrite([*volume.entries(), b"../OUT     \x20".ljust(32, b"\0")])

    disk.save()

    assert (files(card.parent), files(card)) == ({}, before)


def test_a_folder_beyond_the_cards_size_is_refused(card):
    with (card / "huge").open("wb") as file:
        file.truncate(2**32)

    with pytest.raises(FirmwareError, match="too much for the emulated card"):
        FolderDisk(card, {})
