"""Works out what an input of a model is for, by following its values to the ops that give them a meaning."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..graph.model import Graph, Node, Subgraph
from ..graph.options import called_subgraphs

#: Ops whose results are elements of their first input, and ops whose results are elements of any input.
_COPY_FIRST = frozenset(
    [
        "BROADCAST_TO",
        "CAST",
        "DEQUANTIZE",
        "EXPAND_DIMS",
        "GATHER",
        "GATHER_ND",
        "PAD",
        "QUANTIZE",
        "RESHAPE",
        "REVERSE_V2",
        "SLICE",
        "SPLIT_V",
        "SQUEEZE",
        "STRIDED_SLICE",
        "TILE",
        "TRANSPOSE",
        "UNPACK",
    ]
)
_COPY_ANY = frozenset({"CONCATENATION", "MAXIMUM", "MINIMUM", "PACK"})
_SELECTS = frozenset({"SELECT", "SELECT_V2"})
_ARITHMETIC = frozenset(
    [
        "ADD",
        "CUMSUM",
        "DIV",
        "FLOOR_DIV",
        "FLOOR_MOD",
        "LOGICAL_AND",
        "LOGICAL_NOT",
        "LOGICAL_OR",
        "MUL",
        "NEG",
        "SUB",
        "SUM",
    ]
)
_MATRIX_PRODUCTS = frozenset({"BATCH_MATMUL", "STABLEHLO_COMPOSITE"})
_KEEP_SCORES = _COPY_FIRST | _COPY_ANY | {"ADD", "DIV", "MUL", "TANH"}
#: The operand that holds indexes, and the one that they index.
_LOOKUPS = {"GATHER": (1, 0), "GATHER_ND": (1, 0), "EMBEDDING_LOOKUP": (0, 1)}
#: Ops that take sizes, axes or bounds in every operand after the first, and ops that take them in all.
_SIZED = _COPY_FIRST - _LOOKUPS.keys() | {"TOPK_V2", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
_ALL_SIZES = frozenset({"FILL", "RANGE", "WHILE"})


@dataclass
class Uses:
    """What the ops of a model do with the values of one input."""

    #: For each table that it indexes, the first value that is out of range.
    table_limits: list[int] = field(default_factory=list)
    #: For each cache in which it says where to write, the first value that leaves no room for the update.
    start_limits: list[int] = field(default_factory=list)
    #: It is the angle of a rotary embedding.
    rotates: bool = False
    #: It hides some of the scores that a softmax reads.
    masks: bool = False
    #: It sets a size, or is an index after arithmetic, so that only the smallest values are safe.
    delicate: bool = False


class _Value(NamedTuple):
    """A tensor that depends on the input: its elements plus `offset`, or with None in some other way."""

    subgraph: int
    tensor: int
    offset: int | None
    #: The tensor is attention scores, and the input has been added to them or has selected among them.
    scores: bool = False


class UseFinder:
    """Finds the `Uses` of any tensor of one model."""

    def __init__(self, graph: Graph) -> None:
        self._subgraphs = graph.subgraphs
        self._readers: dict[tuple[int, int], list[tuple[Node, int]]] = defaultdict(list)
        self._products = [_products(subgraph) for subgraph in graph.subgraphs]
        for number, subgraph in enumerate(graph.subgraphs):
            for node in subgraph.nodes:
                for slot, index in enumerate(node.inputs):
                    self._readers[number, index].append((node, slot))

    def uses(self, subgraph: int, tensor: int) -> Uses:
        found, pending = Uses(), [_Value(subgraph, tensor, 0)]
        is_real = self._is_real(self._subgraphs[subgraph], tensor)
        visits: dict[tuple[int, int], set[_Value]] = defaultdict(set)
        while pending:
            value = pending.pop()
            seen = visits[value.subgraph, value.tensor]
            if len(seen) > 4:  # sums of constants can reach one tensor with ever more offsets
                value = value._replace(offset=None)
            if value not in seen:
                seen.add(value)
                for node, slot in self._readers[value.subgraph, value.tensor]:
                    self._note(found, value, node, slot)
                    pending += (
                        v for v in self._onward(value, node, slot) if v.offset is not None or not is_real
                    )
        return found

    @staticmethod
    def _is_real(subgraph: Subgraph, index: int) -> bool:
        return subgraph.tensors[index].dtype.startswith("float") or subgraph.tensors[index].quantized

    def _note(self, found: Uses, value: _Value, node: Node, slot: int) -> None:
        subgraph = self._subgraphs[value.subgraph]
        if value.scores:
            found.masks |= node.op == "SOFTMAX"
        elif node.op in ("SIN", "COS"):
            found.rotates = True
        elif (rows := _rows_indexed(subgraph, node, slot)) is not None:
            if value.offset is None:
                found.delicate = True
            elif value.offset < rows:  # adding the table's length only wraps a negative index round
                found.table_limits.append(rows - value.offset)
        elif node.op == "DYNAMIC_UPDATE_SLICE" and slot == 2:  # it clamps, so that any start is safe
            cache, update = (subgraph.tensors[index].shape for index in node.inputs[:2])
            found.start_limits.append(max((a - b for a, b in zip(cache, update)), default=0) + 1)
        elif (node.op in _SIZED and slot) or node.op in _ALL_SIZES:
            found.delicate |= subgraph.tensors[value.tensor].dtype in ("int32", "int64")

    def _onward(self, value: _Value, node: Node, slot: int) -> Iterator[_Value]:
        """The tensors to which a node passes the value on."""
        subgraph = self._subgraphs[value.subgraph]
        results = [value._replace(tensor=index) for index in node.outputs]
        for callee in called_subgraphs(node):
            parameters = self._subgraphs[callee].inputs
            if 0 <= (position := slot - (node.op == "IF")) < len(parameters):
                yield value._replace(subgraph=callee, tensor=parameters[position])
        if (node.op in _COPY_FIRST and not slot) or node.op in _COPY_ANY or (node.op in _SELECTS and slot):
            yield from results
        elif node.op in _SELECTS:
            yield from (result._replace(scores=True) for result in results if not value.scores)
        elif value.scores:
            yield from (result for result in results if node.op == "ADD")
        elif node.op in _ARITHMETIC:
            other = subgraph.tensors[node.inputs[slot - 1]]
            shifts = node.op == "ADD" and other.data is not None and other.dtype in ("int32", "int64")
            if shifts and value.offset is not None and other.data is not None:
                yield results[0]._replace(offset=value.offset + int(other.data.max(initial=0)))
            elif node.op == "ADD" and node.inputs[slot - 1] in self._products[value.subgraph]:
                yield results[0]._replace(scores=True)
            else:
                yield results[0]._replace(offset=None)


def _products(subgraph: Subgraph) -> set[int]:
    """The tensors that may be attention scores: products of two run-time matrices, moved or scaled."""
    found: set[int] = set()
    for node in subgraph.nodes:
        multiplies = node.op in _MATRIX_PRODUCTS and all(
            subgraph.tensors[i].data is None for i in node.inputs[:2]
        )
        if multiplies or (node.op in _KEEP_SCORES and not found.isdisjoint(node.inputs)):
            found.update(node.outputs)
    return found


def _rows_indexed(subgraph: Subgraph, node: Node, slot: int) -> int | None:
    """How many values an index may take, if the node reads indexes in that slot."""
    tensors = subgraph.tensors
    if node.op == "ONE_HOT" and not slot and (depth := tensors[node.inputs[1]].data) is not None:
        return int(depth.max(initial=0))
    if node.op not in _LOOKUPS or slot != _LOOKUPS[node.op][0]:
        return None
    table = tensors[node.inputs[_LOOKUPS[node.op][1]]].shape
    if node.op == "GATHER_ND":
        return min(table[: (tensors[node.inputs[slot]].shape or (1,))[-1]], default=1)
    axis = node.options.get("axis", 0)
    return int(table[axis]) if -len(table) <= axis < len(table) else 1
