"""What can be made to go wrong with the serial stand-in."""

from enum import StrEnum


class Fault(StrEnum):
    # The first block sent to flash arrives damaged, or every one does.
    BAD_CHECKSUM = "bad-checksum"
    ALWAYS_BAD_CHECKSUM = "always-bad-checksum"
    # After the first block sent to flash, the port goes away, or the board hangs until its next reset.
    PULLED_CABLE = "pulled-cable"
    STALLED_WRITE = "stalled-write"
    # A boot.py that never ends, or one that catches Ctrl-C as well.
    LOOPING_BOOT = "looping-boot"
    STUBBORN_BOOT = "stubborn-boot"
    NO_ANSWER = "no-answer"
    FULL_FILE_SYSTEM = "full-file-system"
