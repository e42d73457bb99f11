"""Graphs of several nodes, made by the recipes for single ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from ...graph.model import Tensor
from ..case import Case
from .draft import REAL, RECIPES, Bounds, Draft, Drafts
from .weights import floats

#: Ops that are valid on whatever values and quantisation an earlier one leaves.
CHAINED = (
    *("ADD", "RELU", "CONV_2D", "ADD", "MUL", "SUB", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "CONCATENATION"),
    *(
        "RESHAPE",
        "TRANSPOSE",
        "MAX_POOL_2D",
        "AVERAGE_POOL_2D",
        "LOGISTIC",
        "TANH",
        "MAXIMUM",
        "PAD",
        "SLICE",
    ),
    *("SPLIT", "QUANTIZE", "DEQUANTIZE", "PACK"),
)
#: A builtin that every TFLite runtime has and no built-in mapping takes. It keeps a graph's partitions apart.
UNSUPPORTED = "FAKE_QUANT"
_LARGEST = 2000


class GraphDraft(Draft):
    """A draft whose nodes read the tensors of earlier ones where they can."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        #: What later nodes may read, newest first.
        self.available: list[Tensor] = []
        #: The ids of results that are constant weights.
        self.decoded: set[int] = set()

    def node(self, op: str, inputs: Sequence[Tensor | None], *outputs: Tensor, **options: Any) -> None:
        super().node(op, inputs, *outputs, **options)
        if op == "DEQUANTIZE" and inputs[0] is not None and inputs[0].data is not None:
            self.decoded.update(map(id, outputs))

    def source(
        self,
        types: Sequence[str] = REAL,
        ranks: tuple[int, int] = (0, 6),
        rare: Sequence[str] = (),
        bounds: Bounds | None = None,
    ) -> Tensor:
        fitting = [x for x in self.available if x.dtype in types and ranks[0] <= x.rank <= min(ranks[1], 5)]
        if fitting:
            return self.pick(*fitting) if self.chance(45) else fitting[0]
        x = super().source(types, (4, 4) if ranks[1] >= 4 and not self.chance(30) else ranks)
        self.available.insert(0, x)
        return x

    def partner(self, tensor: Tensor, constant: int = 30) -> Tensor:
        fitting = [x for x in self.available if x.storage == tensor.storage]
        if fitting and not self.chance(25):
            return self.pick(*fitting)
        if self.fp16 and tensor.dtype == "float32":  # later nodes may share these weights, on either side
            return floats(self, tensor.shape, 6)
        return super().partner(tensor, constant)

    def add(self, op: str) -> None:
        """Add a node, and offer its results to later ones."""
        known = len(self.results)
        if op == UNSUPPORTED:
            x = self.source(["float32"], (1, 4))
            self.node(op, [x], self.like(x), min=-8.0, max=8.0, num_bits=8)
        else:
            RECIPES[op](self, op)
        self.available[:0] = [y for y in self.results[known:][::-1] if y.size <= _LARGEST]


def graphs(
    ops: Sequence[str] = CHAINED, max_nodes: int = 8, unsupported: bool = True
) -> st.SearchStrategy[Case]:
    """Graphs with shuffled tensor numbers, fan-out, fp16 weights and nodes that no mapping takes.

    `max_nodes` leaves out those that only decode weights.
    """
    if unknown := set(ops) - RECIPES.keys():
        raise ValueError(f"there is no strategy for {', '.join(sorted(unknown))}")

    def build(d: GraphDraft) -> Case:
        d.invocations, d.fp16 = 2, d.chance(30)
        for _ in range(max_nodes):
            d.add(UNSUPPORTED if unsupported and d.chance(18) else d.pick(*ops))
            if not d.chance(88):
                break
        # XNNPACK leaves decoded weights unwritten if they are also an output.
        return d.case(also=[y for y in d.results if id(y) not in d.decoded and d.chance(10)])

    return Drafts(build, GraphDraft)
