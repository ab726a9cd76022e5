"""The one exception that the device raises on purpose."""


class FirmwareError(Exception):
    """A file or an input that a board would refuse or not survive. The message gives the cause."""
