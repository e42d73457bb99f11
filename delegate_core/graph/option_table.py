"""The one table of builtin options: each field's default, its flatbuffer slot and its place in C."""

from __future__ import annotations

import sys
from types import MappingProxyType
from typing import Any, NamedTuple

from .codes import C_TYPES, FILE_TYPES
from .schema import Table


class FieldType(NamedTuple):
    """How a value is stored: as `struct` codes in a file ("o" is a reference) and in C."""

    file: str
    c: str
    zero: Any
    #: An enumeration's names by value, in a file and in C. None marks a value with no meaning.
    names: tuple[str, ...] = ()
    c_names: tuple[str | None, ...] = ()


def _enum(*names: str, c_names: tuple[str | None, ...] = ()) -> FieldType:
    return FieldType("B", "I", names[0], names, c_names or names)


INT = FieldType("i", "i", 0)
SEED = FieldType("q", "i", 0)  # TFLite keeps the low 32 bits
FLOAT = FieldType("f", "f", 0.0)
BOOL = FieldType("?", "?", False)
INTS = FieldType("o", "8ii", ())  # elements, count
FLOATS = FieldType("o", "iP", ())  # count, pointer
TEXT = FieldType("o", "P", "")
BYTES = FieldType("o", "PN", b"")  # pointer, size
FILE_ONLY_FORMAT = FieldType("B", "", "FLEXBUFFERS", ("FLEXBUFFERS",))

ACTIVATION = _enum("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
PADDING = _enum("SAME", "VALID", c_names=(None, "SAME", "VALID"))
# The kernel takes an unset mode as SYMMETRIC, and an unset type is never looked at.
MIRROR = _enum("REFLECT", "SYMMETRIC", c_names=("SYMMETRIC", "REFLECT", "SYMMETRIC"))
TYPE = _enum(*map(str.upper, FILE_TYPES), c_names=("FLOAT32", *map(str.upper, C_TYPES[1:])))


class Field(NamedTuple):
    name: str
    kind: FieldType
    #: None for the kind's zero.
    default: Any = None
    #: None for the slot that matches its place in the C struct.
    slot: int | None = None
    #: The operator version that implies a runtime whose C struct has this field.
    since: int = 0


class Layout:
    """One options table: its name, its code in one of the schema's two unions, and its fields in C order."""

    def __init__(self, name: str, code: int, *fields: Field, union: int = 1) -> None:
        self.name, self.code, self.fields, self.union = name, code, fields, union
        self.slots = tuple(i if field.slot is None else field.slot for i, field in enumerate(fields))
        self.defaults = MappingProxyType(
            {field.name: field.kind.zero if field.default is None else field.default for field in fields}
        )
        #: Whether any value lies outside the table or struct itself.
        self.indirect = any(field.kind.file == "o" for field in fields)
        slots = [(f"deprecated_{slot}", "i") for slot in range(max(self.slots) + 1)]
        stored = {}
        for slot, (name, kind, default, _, _) in zip(self.slots, fields):
            slots[slot] = name, kind.file
            if kind.names:
                stored[name] = kind.names.index(default or kind.zero)
            elif kind.file != "o":
                stored[name] = self.defaults[name]
        self.table = Table(dict(slots), **stored)


def _all(kind: FieldType, names: str) -> list[Field]:
    return [Field(sys.intern(name), kind) for name in names.split()]  # interned keywords bind faster


_FUSED = Field("fused_activation_function", ACTIVATION)
_WINDOW = (Field("padding", PADDING), *_all(INT, "stride_w stride_h"))
_DILATION = (Field("dilation_w_factor", INT, 1), Field("dilation_h_factor", INT, 1))
_ASYMMETRIC = Field("asymmetric_quantize_inputs", BOOL)
_BIAS_TYPE = Field("quantized_bias_type", TYPE)
_CELL = (_FUSED, *_all(FLOAT, "cell_clip proj_clip"))
_TIME_MAJOR = Field("time_major", BOOL)
_MERGE = Field("merge_outputs", BOOL)
_POT_SCALE = Field("pot_scale_int16", BOOL, True)
_AXIS = Field("axis", INT)

# fmt: off
_LAYOUTS = {
    "CONV_2D": Layout("Conv2D", 1, *_WINDOW, _FUSED, *_DILATION, _BIAS_TYPE._replace(since=8)),
    "DEPTHWISE_CONV_2D": Layout(
        "DepthwiseConv2D", 2, *_WINDOW, Field("depth_multiplier", INT), _FUSED, *_DILATION),
    "LSH_PROJECTION": Layout("LSHProjection", 4, Field("type", _enum("UNKNOWN", "SPARSE", "DENSE"))),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": Layout(
        "Pool2D", 5, *_WINDOW, *_all(INT, "filter_width filter_height"), _FUSED),
    "SVDF": Layout("SVDF", 6, Field("rank", INT), _FUSED, _ASYMMETRIC),
    "RNN": Layout("RNN", 7, _FUSED, _ASYMMETRIC),
    "FULLY_CONNECTED": Layout(
        "FullyConnected", 8, _FUSED, Field("weights_format", _enum("DEFAULT", "SHUFFLED4x16INT8")),
        Field("keep_num_dims", BOOL), _ASYMMETRIC, _BIAS_TYPE._replace(since=11)),
    "SOFTMAX": Layout("Softmax", 9, Field("beta", FLOAT)),
    "CONCATENATION": Layout("Concatenation", 10, _AXIS, _FUSED),
    "ADD": Layout("Add", 11, _FUSED, _POT_SCALE),
    "L2_NORMALIZATION": Layout("L2Norm", 12, _FUSED),
    "LOCAL_RESPONSE_NORMALIZATION": Layout(
        "LocalResponseNormalization", 13, Field("radius", INT), *_all(FLOAT, "bias alpha beta")),
    "LSTM": Layout("LSTM", 14, *_CELL, Field("kernel_type", _enum("FULL", "BASIC")), _ASYMMETRIC),
    "RESIZE_BILINEAR": Layout(
        "ResizeBilinear", 15, Field("align_corners", BOOL, slot=2),
        Field("half_pixel_centers", BOOL, slot=3)),
    "RESHAPE": Layout("Reshape", 17, Field("new_shape", INTS)),
    "SKIP_GRAM": Layout(
        "SkipGram", 18, *_all(INT, "ngram_size max_skip_size"), Field("include_all_ngrams", BOOL)),
    "SPACE_TO_DEPTH": Layout("SpaceToDepth", 19, Field("block_size", INT)),
    "EMBEDDING_LOOKUP_SPARSE": Layout(
        "EmbeddingLookupSparse", 20, Field("combiner", _enum("SUM", "MEAN", "SQRTN"))),
    "MUL": Layout("Mul", 21, _FUSED),
    "GATHER": Layout("Gather", 23, _AXIS, Field("batch_dims", INT)),
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": Layout(
        "Reducer", 27, Field("keep_dims", BOOL)),
    "SUB": Layout("Sub", 28, _FUSED, _POT_SCALE),
    "DIV": Layout("Div", 29, _FUSED),
    "SQUEEZE": Layout("Squeeze", 30, Field("squeeze_dims", INTS)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Layout("SequenceRNN", 31, _TIME_MAJOR, _FUSED, _ASYMMETRIC),
    "STRIDED_SLICE": Layout(
        "StridedSlice", 32, *_all(INT, "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"),
        Field("offset", BOOL)),
    "SPLIT": Layout("Split", 35, Field("num_splits", INT)),
    "CAST": Layout("Cast", 37, *_all(TYPE, "in_data_type out_data_type")),
    "ARG_MAX": Layout("ArgMax", 40, Field("output_type", TYPE)),
    "TRANSPOSE_CONV": Layout("TransposeConv", 49, *_WINDOW, _FUSED, _BIAS_TYPE._replace(since=5)),
    "SPARSE_TO_DENSE": Layout("SparseToDense", 50, Field("validate_indices", BOOL)),
    "SHAPE": Layout("Shape", 55, Field("out_type", TYPE)),
    "ARG_MIN": Layout("ArgMin", 57, Field("output_type", TYPE)),
    "FAKE_QUANT": Layout(
        "FakeQuant", 58, *_all(FLOAT, "min max"), Field("num_bits", INT), Field("narrow_range", BOOL)),
    "PACK": Layout("Pack", 59, Field("values_count", INT), _AXIS),
    "ONE_HOT": Layout("OneHot", 61, _AXIS),
    "UNPACK": Layout("Unpack", 64, Field("num", INT), _AXIS),
    "BIDIRECTIONAL_SEQUENCE_LSTM": Layout(
        "BidirectionalSequenceLSTM", 69, *_CELL, _MERGE, _TIME_MAJOR._replace(default=True), _ASYMMETRIC),
    "BIDIRECTIONAL_SEQUENCE_RNN": Layout(
        "BidirectionalSequenceRNN", 70, _TIME_MAJOR, _FUSED, _MERGE, _ASYMMETRIC),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Layout(
        "UnidirectionalSequenceLSTM", 71, *_CELL, _TIME_MAJOR, _ASYMMETRIC,
        Field("diagonal_recurrent_tensors", BOOL)),
    "RESIZE_NEAREST_NEIGHBOR": Layout(
        "ResizeNearestNeighbor", 74, *_all(BOOL, "align_corners half_pixel_centers")),
    "LEAKY_RELU": Layout("LeakyRelu", 75, Field("alpha", FLOAT)),
    "MIRROR_PAD": Layout("MirrorPad", 77, Field("mode", MIRROR)),
    "SPLIT_V": Layout("SplitV", 79, Field("num_splits", INT)),
    "UNIQUE": Layout("Unique", 80, Field("idx_out_type", TYPE, "INT32")),
    "REVERSE_SEQUENCE": Layout("ReverseSequence", 87, *_all(INT, "seq_dim batch_dim")),
    "IF": Layout("If", 92, *_all(INT, "then_subgraph_index else_subgraph_index")),
    "WHILE": Layout("While", 93, *_all(INT, "cond_subgraph_index body_subgraph_index")),
    "DEPTH_TO_SPACE": Layout("DepthToSpace", 94, Field("block_size", INT)),
    "BATCH_MATMUL": Layout("BatchMatMul", 101, *_all(BOOL, "adj_x adj_y"), _ASYMMETRIC),
    "CUMSUM": Layout("Cumsum", 102, *_all(BOOL, "exclusive reverse")),
    "CALL_ONCE": Layout("CallOnce", 103, Field("init_subgraph_index", INT)),
    "CONV_3D CONV_3D_TRANSPOSE": Layout(
        "Conv3D", 106, Field("padding", PADDING),
        Field("stride_w", INT, slot=2), Field("stride_h", INT, slot=3), Field("stride_d", INT, slot=1),
        Field("dilation_w_factor", INT, 1, slot=6), Field("dilation_h_factor", INT, 1, slot=7),
        Field("dilation_d_factor", INT, 1, slot=5), _FUSED._replace(slot=4)),
    "HASHTABLE": Layout("Hashtable", 107, Field("table_id", INT), *_all(TYPE, "key_dtype value_dtype")),
    "VAR_HANDLE": Layout("VarHandle", 111, *_all(TEXT, "container shared_name")),
    "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL": Layout("Random", 114, *_all(SEED, "seed seed2")),
    "BUCKETIZE": Layout("Bucketize", 115, Field("boundaries", FLOATS)),
    "GELU": Layout("Gelu", 116, Field("approximate", BOOL)),
    "STABLEHLO_COMPOSITE": Layout(
        "StableHLOComposite", 21, Field("name", TEXT), Field("decomposition_subgraph_index", INT),
        Field("version", INT, slot=4), Field("composite_attributes", BYTES, slot=2),
        Field("composite_attributes_format", FILE_ONLY_FORMAT, slot=3), union=2),
}
# fmt: on

#: The layout of each operator that has options which we know.
LAYOUTS = {op: layout for ops, layout in _LAYOUTS.items() for op in ops.split()}
