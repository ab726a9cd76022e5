"""Sizes beyond which input is refused before anything is allocated. All are far above what a microcontroller holds."""

FILE_BYTES = 512 * 2**20
LAYERS = 20_000
TENSOR_ELEMENTS = 2**26
NESTING = 32
PICTURE_PIXELS = 2**27
