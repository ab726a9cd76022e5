"""The driver that applies float-to-float rewrites to a graph."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from edgednn.graph.core import Graph, Node
from edgednn.graph.ops import Op

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Skip:
    """Why a rewrite declined a node."""

    reason: str


# The node is not what the rewrite is about, so there is nothing to explain.
NO_MATCH = Skip("")

Ops = type[Op] | tuple[type[Op], ...]
Replacement = Callable[[Node], Node | Skip]


@dataclass(frozen=True)
class Rewrite:
    """Offers `replacement` every node whose op is one of `ops`; it returns an equal node, or why there is none.

    With `fed_by`, the node's first operand must have such an op and no other use, so the two can merge.
    """

    ops: Ops
    fed_by: Ops | None
    replacement: Replacement

    def offer(self, node: Node, uses: Counter[Node]) -> Node | Skip:
        if not isinstance(node.op, self.ops) or (self.fed_by and not isinstance(node.inputs[0].op, self.fed_by)):
            return NO_MATCH
        if self.fed_by and uses[node.inputs[0]] != 1:
            return Skip("its operand is needed elsewhere")
        return self.replacement(node)


def rewrite(ops: Ops, fed_by: Ops | None = None) -> Callable[[Replacement], Rewrite]:
    return lambda replacement: Rewrite(ops, fed_by, replacement)


def instead(node: Node, op: Op, *inputs: Node, absorbing: Node | None = None) -> Node:
    """A node that holds the same value as `node`, and so takes over its name and quantization parameters."""
    merged = (*absorbing.layers, *node.merged) if absorbing else node.merged
    return Node(op, inputs, node.name, merged, node.qparams)


def towards(node: Node, op: Op, *inputs: Node) -> Node:
    """A step on the way to the value of `node`."""
    return Node(op, inputs, node.name, node.merged)


def apply_rewrites(graph: Graph, rewrites: Sequence[Rewrite]) -> Graph:
    """Sweep the graph until no rewrite applies. At each node the first that applies wins.

    The reasons of the rewrites that still decline at the end are logged at debug level.
    """
    declined: list[str] = []
    while (swept := _sweep(graph, rewrites, declined)).outputs != graph.outputs:
        graph, declined = swept, []
    for message in declined:
        _log.debug(message)
    return graph


def rebuild(graph: Graph, remake: Callable[[Node, Node], Node]) -> Graph:
    """Replace every node in order by `remake(original, the same node on its already remade operands)`."""
    remade: dict[Node, Node] = {}
    for node in graph.nodes:
        inputs = tuple(remade[source] for source in node.inputs)
        remade[node] = remake(node, node if inputs == node.inputs else replace(node, inputs=inputs))
    return Graph(tuple(remade[node] for node in graph.outputs))


def substitute(graph: Graph, old: Node, new: Node) -> Graph:
    return rebuild(graph, lambda original, node: new if original is old else node)


def _sweep(graph: Graph, rewrites: Sequence[Rewrite], declined: list[str]) -> Graph:
    # A miscount here can only repeat or postpone work: nodes are immutable, so other readers keep their value.
    uses: Counter[Node] = Counter()

    def remake(original: Node, node: Node) -> Node:
        result = node
        for rule in rewrites:
            if isinstance(outcome := rule.offer(node, uses), Node):
                result = outcome
                break
            if outcome.reason:
                declined.append(f"{rule.replacement.__name__} skips {node.name!r}: {outcome.reason}")
        assert result.shape == original.shape, f"a rewrite changed the shape of {original}"
        uses[result] += graph.uses(original) - (result in node.inputs)
        return result

    return rebuild(graph, remake)
