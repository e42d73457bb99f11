"""Rows of a table of embeddings. Of a quantised table, only the rows that are looked up become floats."""

from __future__ import annotations

from nnapi_py.codes import Op

from ...graph.model import Tensor
from ...rewrites.weights import PACKED_BITS
from ..builder import Builder
from ..lowering.axes import around
from ..lowering.in_float import picks_elements
from ..lowering.lookup import take
from ..lowering.quantization import FLOAT, decoded, dequantize, steps_and_scales
from ..lowering.terms import Term
from ..lowering.weights import stored_weights
from ..operands import MAX_RANK
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)


@mappings.maps("EMBEDDING_LOOKUP", version=5, integers=True)
def embedding_lookup(b: Builder, ids: Tensor, table: Tensor) -> Tensor:
    """A hybrid table may be int8, int4 or int2, with a scale for the whole, each row or each block."""
    if b.output.dtype == table.dtype or b.output.dtype != "float32":
        return picks_elements(_rows)(b, ids, table)
    if table.rank < 2 or (table.channels is not None and table.channels.axis):
        raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_TYPE, f"{table.name!r} is not quantised by row")
    if around(table.shape, 0)[2] * PACKED_BITS.get(table.dtype, 8) % 8:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE, f"TFLite misreads the rows of {table.name!r}, which share bytes"
        )
    table = stored_weights(b, table, FLOAT)

    def dequantized_rows() -> Tensor:
        if table.scale:
            return dequantize(b, _rows(b, ids, table))
        steps, scales = steps_and_scales(b, table)
        return (Term(b, dequantize(b, _rows(b, ids, steps))) * Term(b, _rows(b, ids, scales))).tensor

    return b.first(dequantized_rows, lambda: _rows(b, ids, decoded(b, table)))


def _rows(b: Builder, ids: Tensor, table: Tensor) -> Tensor:
    if table.rank > MAX_RANK:
        return take(b, table, ids, 0)
    return b.first(lambda: b.op(Op.EMBEDDING_LOOKUP, ids, table), lambda: take(b, table, ids, 0))
