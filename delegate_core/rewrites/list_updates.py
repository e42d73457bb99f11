"""Gives static shapes to the way in which a converted Keras loop collects its results.

Each round sets item `i` of a list as `concatenate([items[:i], item, items[i + 1:]])`. The two slices have
sizes that are known only at run time, but together the three nodes are one DYNAMIC_UPDATE_SLICE.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..graph.model import Node, Subgraph, Tensor
from ..graph.options import default_options


def with_static_list_updates(body: Subgraph, inputs: Sequence[Tensor]) -> Subgraph:
    """`body` with each such update of one of its `inputs` rewritten. Its results are the same."""
    finder, tensors, nodes = _Finder(body), list(body.tensors), []
    shapes = {index: x.shape for index, x in zip(body.inputs, inputs) if x.rank and x.size and not x.dynamic}
    replaced: set[int] = set()

    def new(tensor: Tensor) -> int:
        tensors.append(tensor)
        return len(tensors) - 1

    def constant(values: object) -> int:
        data = np.array(values, np.int32)
        return new(Tensor("int32", data.shape, data=data))

    for node in body.nodes:
        found = finder.update(node)
        if found is None or found[0] not in shapes:
            nodes.append(node)
            continue
        (items, position), (head, item, tail) = found, node.inputs
        count, *others = shapes[items]
        # Looked up, a position that is out of range fails, as it did. An update would clamp it.
        table = constant(np.pad(np.arange(count)[:, None], [(0, 0), (0, len(others))]))
        starts, update = new(Tensor("int32", (1 + len(others),))), new(tensors[item])
        nodes += [
            Node("GATHER", (table, position), (starts,), default_options("GATHER")),
            Node("RESHAPE", (item, constant([1, *others])), (update,), default_options("RESHAPE")),
            Node("DYNAMIC_UPDATE_SLICE", (items, update, starts), node.outputs),
        ]
        replaced |= {head, tail}
    if not replaced:
        return body
    kept = tuple(node for node in nodes if replaced.isdisjoint(node.outputs))
    return body._replace(tensors=tuple(tensors), nodes=kept)


class _Finder:
    """Recognises the nodes of a list update in one subgraph."""

    def __init__(self, body: Subgraph) -> None:
        self._tensors = body.tensors
        self._writers = {index: node for node in body.nodes for index in node.outputs}
        self._readers = Counter([*body.outputs, *(index for node in body.nodes for index in node.inputs)])

    def update(self, node: Node) -> tuple[int, int] | None:
        """The tensors of the list and of the position, if `node` joins the parts of an update."""
        if not self._joins(node, 3) or self._readers[node.inputs[0]] + self._readers[node.inputs[2]] > 2:
            return None
        head, tail = (self._inputs_of(node.inputs[end], "SLICE", 3) for end in (0, 2))
        if not (head and tail and head[0] == tail[0] and self._all(head[1], 0) and self._all(tail[2], -1)):
            return None
        position, following = self._first_entry(head[2], -1), self._first_entry(tail[1], 0)
        if position is None or following is None or self._tensors[position].storage != ("int32", (), 0, 0):
            return None
        terms = self._inputs_of(following, "ADD", 2)
        return (head[0], position) if terms and terms[0] == position and self._all(terms[1], 1) else None

    def _joins(self, node: Node, count: int) -> bool:
        return self._is_plain(node, "CONCATENATION", count) and node.options["axis"] == 0

    def _is_plain(self, node: Node, op: str, count: int) -> bool:
        is_fused = node.options.get("fused_activation_function", "NONE") != "NONE"
        return node.op == op and node.custom_options is None and len(node.inputs) == count and not is_fused

    def _inputs_of(self, index: int, op: str, count: int) -> tuple[int, ...]:
        """The inputs of the node that writes a tensor, if it is such an op. Otherwise there are none."""
        node = self._writers.get(index)
        return node.inputs if node is not None and self._is_plain(node, op, count) else ()

    def _all(self, index: int, value: int) -> bool:
        data = self._tensors[index].data
        return data is not None and bool((data == value).all())

    def _first_entry(self, index: int, rest: int) -> int | None:
        """The scalar that a vector starts with, if all its other entries are the constant `rest`."""
        node = self._writers.get(index)
        if node is None or not self._joins(node, 2) or not self._all(node.inputs[1], rest):
            return None
        made = self._inputs_of(node.inputs[0], "RESHAPE", 2) or self._inputs_of(
            node.inputs[0], "EXPAND_DIMS", 2
        )
        return made[0] if made else None
