"""Array maths with no notion of a file. Feature maps are [batch, height, width, channels]."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
