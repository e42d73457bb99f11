"""Whether the results of one node are right for the inputs that it had."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from nnapi_py.comparison import Margin, mismatch
from nnapi_py.spec import Array

from ..agreement import Runs, Tolerance, difference, real_values, relative_error
from ..agreement.one_op import stored_values, without_overflow
from ..agreement.outputs import FLOAT_FLOOR, floor_of
from ..graph import Graph, Subgraph, Tensor
from ..rewrites.weights import dequantize
from .dissection import has_state
from .reference import Limits, NoReferenceError, Reference
from .verification import Distance, Finding

#: A value at or below this is taken as a mask. It says nothing about the size of the values beside it.
_MASKED = -1e4
#: Below this, float32 may be flushed to zero.
_TINY = 1e-30
#: An element of a loop, a composite or a recurrent op may be off by this many times the tolerance of one op.
_MANY_STEPS = 10
#: Ops whose rounding error is in proportion to their results, however large their inputs are.
_PROPORTIONAL = frozenset(
    {"DIV", "EXP", "L2_NORMALIZATION", "MUL", "POW", "RSQRT", "SOFTMAX", "SQRT", "SQUARE"}
)
#: Ops that add up products of their inputs and weights.
_PRODUCTS = frozenset(
    {"BATCH_MATMUL", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
)
#: Ops that are computed by approximations whose error doesn't shrink with their inputs.
_APPROXIMATED = frozenset({"COS", "ELU", "GELU", "LOG", "LOGISTIC", "LOG_SOFTMAX", "SIN", "TANH"})
#: Ops that round nothing.
_EXACT = frozenset(
    {"DENSIFY", "DEQUANTIZE", "EXPAND_DIMS", "PAD", "RELU", "RELU6", "RESHAPE", "SQUEEZE", "TRANSPOSE"}
)
_DETECTORS = frozenset({"TFLite_Detection_PostProcess", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"})


def node_mismatch(reference: Reference, actual: Runs, limits: Limits) -> Finding | None:
    """How the results of a model of one node are wrong, or None if any kernel set bears them out.

    One op is held to `limits.tolerance`. Rounding adds up within a loop, a composite or a recurrent op, and
    detections have no fixed order, so those are held to the measure for whole models.
    """
    graph = reference.graph
    main = graph.subgraphs[0]
    if main.nodes[-1].op in _DETECTORS:
        return _model_mismatch(reference, actual, limits)
    if graph.subgraphs[1:] or has_state(graph):
        return _model_mismatch(reference, actual, limits) or _stray_floats(reference, actual, limits)
    findings = []
    for expected in _right_results(reference):
        if (finding := _difference(main, reference.inputs, actual, expected, limits.tolerance)) is None:
            return None
        findings.append(finding)
    return None if _within_int16_rounding(reference, actual) else findings[0]


def group_mismatch(reference: Reference, actual: Runs, limits: Limits) -> Finding | None:
    """The same for a few nodes that are fused. Each one that computes may add its own rounding."""
    main, tolerance = reference.graph.subgraphs[0], limits.tolerance
    computing = [node for node in main.nodes if node.op not in _EXACT]
    if computing[1:] and not all(
        main.tensors[i].dtype == "float32" for node in computing for i in node.outputs
    ):
        return _model_mismatch(reference, actual, limits)  # a step in one can become many in the next
    widened = tolerance._replace(relative=max(len(computing), 1) * tolerance.relative)
    return node_mismatch(reference, actual, limits._replace(tolerance=widened))


def _model_mismatch(reference: Reference, actual: Runs, limits: Limits) -> Finding | None:
    wrong = [output for output in reference.agreement(actual, limits) if output.differs]
    return Finding("differs", str(wrong[0])) if wrong else None


def _stray_floats(reference: Reference, actual: Runs, limits: Limits) -> Finding | None:
    """A few wrong elements in a float node of many steps, which an error over the whole tensor would hide."""
    if floor_of(reference.graph) > FLOAT_FLOOR:
        return None
    tolerance = limits.tolerance._replace(relative=max(_MANY_STEPS * limits.tolerance.relative, limits.floor))
    differ = partial(_difference, reference.graph.subgraphs[0], reference.inputs, tolerance=tolerance)
    first = reference.first()
    if (finding := differ(actual, first)) is None:
        return None
    others = [outputs for _, outputs in reference.outputs()]
    is_rounding = any(differ(actual, each) is None or differ(each, first) for each in others)
    return None if is_rounding else finding


def distance(actual: Runs, expected: Runs, tensors: Sequence[Tensor], fp16: bool = False) -> Distance:
    """The largest distance of any of the tensors in any invocation."""
    triples = (triple for runs in zip(actual, expected) for triple in zip(*runs, tensors))
    unequal = [
        (without_overflow(a, b) if fp16 else a, b, t) for a, b, t in triples if not np.array_equal(a, b)
    ]
    steps = (
        int(np.abs(a.astype(np.int64) - b).max()) for a, b, t in unequal if t.quantized and a.shape == b.shape
    )
    return Distance(
        max((relative_error(*triple) for triple in unequal), default=0.0),
        max(steps, default=0) if any(tensor.quantized for tensor in tensors) else None,
    )


def _right_results(reference: Reference) -> Iterator[Runs]:
    """Each kernel set's results. Those of a quantised op approximate the float op's, which are right too."""
    yield from (outputs for _, outputs in reference.outputs())
    main = reference.graph.subgraphs[0]
    inputs, outputs = ([main.tensors[index] for index in side] for side in (main.inputs, main.outputs))
    if any(node.op in ("QUANTIZE", "DEQUANTIZE") for node in main.nodes) or not all(
        tensor.scale for tensor in outputs
    ):
        return
    real = [
        [
            real_values(array, t).astype(np.float32) if t.quantized else array
            for array, t in zip(arrays, inputs)
        ]
        for arrays in reference.inputs
    ]
    with suppress(NoReferenceError):
        exact = Reference(reference.cpu, _in_float(main), real).first()
        reference.known["exact"] = [list(map(stored_values, arrays, outputs)) for arrays in exact]
        yield reference.known["exact"]


def _within_int16_rounding(reference: Reference, actual: Runs) -> bool:
    """Whether results are off by no more than a step in each 16-bit input would make them.

    A delegate may carry such tensors as floats, so that a node reads finer values than the ones we see.
    """
    main, rng = reference.graph.subgraphs[0], np.random.default_rng(0)
    tensors = [main.tensors[index] for index in main.inputs]
    if not any(tensor.dtype == "int16" and tensor.quantized for tensor in tensors):
        return False

    def nudge(array: Array) -> Array:
        moved = np.clip(array + rng.choice([-1, 1], array.shape), -(2**15), 2**15 - 1)
        return np.asarray(moved, np.int16) if array.dtype == np.int16 else array

    nudged = Reference(
        reference.cpu, reference.graph, [list(map(nudge, arrays)) for arrays in reference.inputs]
    )
    return all(
        mismatch(ours, right, Margin(2 * np.abs(moved.astype(np.float64) - right).max(initial=0))) is None
        for runs in zip(actual, reference.first(), nudged.first())
        for ours, right, moved in zip(*runs)
    )


def _in_float(main: Subgraph) -> Graph:
    def convert(tensor: Tensor) -> Tensor:
        if not tensor.quantized:
            return tensor
        data = tensor.data
        if data is not None:
            data = real_values(data, tensor).astype(np.float32) if data.itemsize > 1 else dequantize(tensor)
        return Tensor("float32", tensor.shape, data=data)

    nodes = tuple(node._replace(version=1) for node in main.nodes)
    return Graph((main._replace(tensors=tuple(map(convert, main.tensors)), nodes=nodes),))


def _difference(
    main: Subgraph, inputs: Runs, actual: Runs, expected: Runs, tolerance: Tolerance
) -> Finding | None:
    op = main.nodes[-1].op
    for number, (given, ours, theirs) in enumerate(zip(inputs, actual, expected)):
        if op == "TOPK_V2" and given and _picks_equal_values(given[0], ours, theirs):
            continue
        for index, result, wanted in zip(main.outputs, ours, theirs):
            magnitude = (
                rounding_magnitude(main, given, wanted, tolerance) if wanted.dtype.kind in "fc" else 1.0
            )
            if text := difference(result, wanted, main.tensors[index], tolerance, magnitude):
                return Finding("differs", text, number)
    return None


def _picks_equal_values(scores: Array, ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    """Whether a top-k has the expected values, and distinct indexes to them. Ties may go either way."""
    values, indexes = ours
    if not np.array_equal(values, theirs[0]) or indexes.shape != theirs[1].shape:
        return False
    if not ((indexes >= 0) & (indexes < scores.shape[-1])).all() or not np.diff(np.sort(indexes)).all():
        return False
    return np.array_equal(np.take_along_axis(scores, indexes, -1), np.take_along_axis(scores, theirs[1], -1))


def rounding_magnitude(main: Subgraph, inputs: Sequence[Array], result: Array, tolerance: Tolerance) -> float:
    """The size of the numbers that a float op rounds on its way to a result."""
    node, own = main.nodes[-1], _peak([result])
    constants = [t for t in main.tensors if t.data is not None and t.dtype.startswith("float")]
    is_fused = any(other.op not in _EXACT for other in main.nodes[:-1])
    floor = 1.0 if tolerance.fp16 or any(each.op in _APPROXIMATED for each in main.nodes) else _TINY
    if node.op in _PROPORTIONAL and not (tolerance.fp16 or is_fused):
        return max(own, floor)
    given, stored = _peak(inputs), _peak(tensor.data for tensor in constants if tensor.data is not None)
    if node.op in _PRODUCTS and stored and not is_fused:
        return max(own, floor, given * stored)
    return max(own, floor, given, stored)


def _peak(arrays: Iterable[Array]) -> float:
    peak = 0.0
    for array in arrays:
        if array.dtype.kind in "fc" and array.size:
            values = np.abs(array) if array.dtype.kind == "c" else array
            low, high = float(values.min()), float(values.max())
            if not (low > _MASKED and high < np.inf):
                usual = (values > _MASKED) & (values < np.inf)
                low, high = (
                    float(values.min(initial=0, where=usual)),
                    float(values.max(initial=0, where=usual)),
                )
            peak = max(peak, -low, high)
    return peak
