"""Sizes beyond which input is refused before anything is allocated. All are far above what a microcontroller holds."""

FILE_BYTES = 512 * 2**20
# A manifest or a list of names. Parsed, text takes many times its size.
TEXT_BYTES = 32 * 2**20
# One image's annotation, a data set's YAML file, or what a model's metadata says.
ANNOTATION_BYTES = 2**20
# A zipped data set, unpacked.
ARCHIVE_BYTES = 4 * 2**30
ARCHIVE_FILES = 10**6
TABLE_LINE_BYTES = 8 * 2**20
# An iterable of samples may never end, so only this much of it is read.
ITERATED_SAMPLES = 100_000
ITERATED_BYTES = 2**30
LAYERS = 20_000
TENSOR_ELEMENTS = 2**26
# Of models in models, and of folders in an archive.
NESTING = 32
# Each step of a recurrent layer becomes up to 22 layers.
RECURRENT_STEPS = 256
# Of one labelled object.
KEYPOINTS = 1024
# Samples a second. A few bytes of FLAC can hold an hour of silence.
SOUND_RATES = range(1000, 768_001)
SOUND_HOURS = 24
IMAGE_PIXELS = 2**27
IMAGE_SIDE = 2**16

# Of any value in a network. Quantizing sums their squares, which have to fit a float32.
MAGNITUDE = 1e15

# A file of a few bytes can ask for any of these.
WINDOW_POSITIONS = 2**18
INPUT_ELEMENTS = 2**22
LAYER_ELEMENTS = 2**24
TOTAL_ELEMENTS = 2**27
TOTAL_WEIGHTS = 2**26
TOTAL_OPERATIONS = 2**34
