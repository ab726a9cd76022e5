"""The intermediate form: static channels-last shapes, a small op set, and the user's layer names on every node."""

from edgednn.graph.core import Graph, Node
from edgednn.graph.qparams import QuantParams

__all__ = ["Graph", "Node", "QuantParams"]
