"""The intermediate form: static channels-last shapes, a small op set, and the user's layer names on every node."""

from edgednn.graph.core import Graph, Node
from edgednn.graph.grid import Grid

__all__ = ["Graph", "Grid", "Node"]
