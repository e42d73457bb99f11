"""Checks on single nodes, for what TFLite's kernels don't check themselves, and crash on."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable

from .codes import BUILTIN_CODES
from .limits import ModelError
from .model import ABSENT, Node, Subgraph, Tensor

_RECURRENT = range(1, 48)
#: The positions at which an operator may have an input left out. No other operator may.
_OPTIONAL: dict[str, Container[int]] = {
    **dict.fromkeys(("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (2,)),
    **dict.fromkeys(("LSH_PROJECTION", "PAD", "PADV2"), (2,)),
    **dict.fromkeys(("CONV_3D_TRANSPOSE", "SVDF", "TRANSPOSE_CONV"), (3,)),
    **dict.fromkeys(("BIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), _RECURRENT),
    "BIDIRECTIONAL_SEQUENCE_RNN": (9, 10, 11),
}
_NEED_NO_INPUT = {"CALL_ONCE", "HASHTABLE", "IF", "VAR_HANDLE", "WHILE"}
_NEED_NO_OUTPUT = {"ASSIGN_VARIABLE", "CALL_ONCE", "HASHTABLE_IMPORT", "IF", "WHILE"}
#: These work out fixed-point factors from the scales of their integer tensors, and assert that they fit.
_RESCALING = {"ADD", "RSQRT", "SQUARED_DIFFERENCE", "SUB"}
_QUANTIZED_TYPES = {"int8", "uint8", "int16"}
_KNOWN = {op for op in BUILTIN_CODES if not op.startswith("STABLEHLO")} - {"CALL", "CUSTOM", "DELEGATE"}

_BROADCASTING = frozenset(
    """ADD DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM
    MINIMUM MUL NOT_EQUAL POW SQUARED_DIFFERENCE SUB""".split()  # noqa: SIM905
)
_MOST_BROADCAST_AXES = 8


def node_damage(node: Node, tensors: tuple[Tensor, ...]) -> str | None:
    """What makes a node meaningless, if anything does. Its indexes must be in range."""
    op, inputs = node.op, node.inputs
    if node.custom_options is not None or op not in _KNOWN:
        return None
    if not inputs and op not in _NEED_NO_INPUT:
        return "it has no input"
    if not node.outputs and op not in _NEED_NO_OUTPUT:
        return "it has no output"
    if ABSENT in inputs:
        for position, index in enumerate(inputs):
            if index == ABSENT and position not in _OPTIONAL.get(op, ()):
                return f"its input {position} is left out, and is not optional"
    if op in _RESCALING and tensors[inputs[0]].dtype in _QUANTIZED_TYPES:
        scales = [tensors[i].scale for i in inputs + node.outputs if tensors[i].dtype in _QUANTIZED_TYPES]
        is_plain = op == "ADD" and tensors[inputs[0]].dtype == "int16" and not any(scales)
        if not is_plain and not all(0 < scale < math.inf for scale in scales):
            return f"its scales are {', '.join(f'{scale:g}' for scale in scales)}, not all above 0 and finite"
    return None


def check_cpu_nodes(subgraph: Subgraph, nodes: Iterable[int] | None = None) -> None:
    """Raise `ModelError` if TFLite's CPU kernel would end the process on one of `nodes`, by default of all.

    Such a node has a meaning, so a driver may still run it.
    """
    for position in range(len(subgraph.nodes)) if nodes is None else nodes:
        node = subgraph.nodes[position]
        if node.custom_options is None and (hazard := _hazard(node, subgraph.tensors)):
            raise ModelError(f"TFLite's CPU kernel would crash on node {position} ({node.op}): {hazard}")


def _hazard(node: Node, tensors: tuple[Tensor, ...]) -> str | None:
    op, inputs = node.op, [tensors[index] for index in node.inputs if index != ABSENT]
    if (
        op in _BROADCASTING
        and len({x.shape for x in inputs}) > 1
        and max(x.rank for x in inputs) > _MOST_BROADCAST_AXES
    ):
        return f"it broadcasts more than {_MOST_BROADCAST_AXES} axes"
    if op in ("ADD", "SQUARED_DIFFERENCE") and inputs[0].dtype in _QUANTIZED_TYPES and inputs[0].scale:
        step, output = 2 * max(x.scale for x in inputs), tensors[node.outputs[0]]
        headroom = 2**15 if output.dtype == "int16" else 2**20
        if (step / headroom if op == "ADD" else step**2 / 2**14) >= output.scale > 0:
            return f"its output's scale of {output.scale:g} is too fine for its inputs' of {step / 2:g}"
    if op in ("REVERSE_V2", "SOFTMAX") and inputs[0].shape[-1:] == (0,) and not inputs[0].dynamic:
        return "its input's last axis is empty"
    if op == "DEPTHWISE_CONV_2D" and len(node.inputs) < 3:
        return "it has no bias"
    if op.endswith("LSTM") and inputs[0].dtype == "float32" != tensors[node.outputs[0]].dtype:
        return "its input is float32, and its output is not"
    return None
