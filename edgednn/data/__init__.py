"""From the user's images, arrays, tables and labels to the samples that a model takes."""

from edgednn.data.boxes import Boxes
from edgednn.data.dataset import Batch, Columns, Dataset
from edgednn.data.labels import read_labels
from edgednn.data.sources import Data, open_dataset, open_samples

__all__ = ["Batch", "Boxes", "Columns", "Data", "Dataset", "open_dataset", "open_samples", "read_labels"]
