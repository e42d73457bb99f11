"""The flatbuffer tables of a .tflite file, slot by slot, for the reader and the writer."""

from __future__ import annotations

from typing import Any

import numpy as np

IDENTIFIER = b"TFL3"
VERSION = 3


class Table:
    """A table's slots in order, each with a `struct` code, or "o" for a reference, and a default."""

    def __init__(self, slots: dict[str, str], **defaults: Any) -> None:
        self.names = tuple(slots)
        self.codes = "".join(slots.values())
        self.defaults = tuple(defaults.get(name, False if code == "?" else 0) for name, code in slots.items())


def _table(slots: str, **defaults: Any) -> Table:
    """From "name:code" for scalars and a bare name for references."""
    pairs = (slot.partition(":") for slot in slots.split())
    return Table({name: code or "o" for name, _, code in pairs}, **defaults)


MODEL = _table(
    "version:I operator_codes subgraphs description buffers metadata_buffer metadata signature_defs"
)
OPERATOR_CODE = _table("deprecated_builtin_code:b custom_code version:i builtin_code:i", version=1)
SUBGRAPH = _table("tensors inputs outputs operators name")
BUFFER = _table("data offset:Q size:Q")
TENSOR = _table(
    "shape type:B buffer:I name quantization is_variable:? sparsity shape_signature has_rank:? "
    "variant_tensors external_buffer:I"
)
QUANTIZATION = _table("min max scale zero_point details_type:B details quantized_dimension:i")
BLOCKWISE = _table("scales:i zero_points:i block_size:i")
SPARSITY = _table("traversal_order block_map dim_metadata")
DIMENSION = _table(
    "format:b dense_size:i array_segments_type:B array_segments array_indices_type:B array_indices"
)
INDEX_VECTOR = _table("values")
OPERATOR = _table(
    "opcode_index:I inputs outputs builtin_options_type:B builtin_options custom_options "
    "custom_options_format:b mutating_variable_inputs intermediates large_custom_options_offset:Q "
    "large_custom_options_size:Q builtin_options_2_type:B builtin_options_2"
)
SIGNATURE = _table("inputs outputs signature_key deprecated_tag subgraph_index:I")
TENSOR_MAP = _table("name tensor_index:I")
METADATA = _table("name buffer:I")
EMPTY = _table("")

#: The code of BLOCKWISE in the union of quantisation details.
BLOCKWISE_DETAILS = 2

#: The element type of a sparse index vector, by its code in the union.
INDEX_TYPES: dict[int, np.dtype[Any]] = {1: np.dtype(np.int32), 2: np.dtype(np.uint16), 3: np.dtype(np.uint8)}
