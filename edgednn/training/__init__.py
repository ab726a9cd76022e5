"""From a folder of images, or a table, to a board-ready model. The only place that needs Keras to run."""

from edgednn.training.session import Trained, train

__all__ = ["Trained", "train"]
