"""Passes that leave a partition's results as they are, and its driver less to do. Each is one function."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnapi_py.codes import Activation, Op, OperandCode
from nnapi_py.spec import DTYPES, Extension, Operand, Shape

from .conversion import converted_constant
from .dataflow import Dataflow, Lowered, Pass
from .fragment import CONVERT
from .operands import tensor_of

_RESHAPES = (Op.RESHAPE, Op.EXPAND_DIMS, Op.SQUEEZE)
_VIEWS = frozenset({*_RESHAPES, CONVERT})
_CLAMPS = {Op.RELU: Activation.RELU, Op.RELU1: Activation.RELU1, Op.RELU6: Activation.RELU6}
_ELEMENTWISE = (
    *(Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MAXIMUM, Op.MINIMUM, Op.POW, Op.PRELU),
    *(Op.ABS, Op.NEG, Op.EXP, Op.LOG, Op.SQRT, Op.RSQRT, Op.SIN, Op.FLOOR, Op.ELU, Op.HARD_SWISH),
    *(Op.LOGISTIC, Op.TANH, Op.QUANTIZE, Op.DEQUANTIZE, Op.CAST, *_CLAMPS),
)
_MOST_SWEEPS = 4


def simplify(flow: Dataflow, *, at_edges: bool) -> None:
    """Run every pass. With `at_edges`, the host may convert and reshape the values that enter and leave."""
    flow.drop_unread()
    for _ in range(_MOST_SWEEPS):
        if not flow.rewrite(PASSES):
            break
        flow.drop_unread()
    # Where views are all that there is, the driver keeps them: the host must not do a partition's work.
    if at_edges and not all(operation.code in _VIEWS for operation in flow.operations):
        leave_views_to_the_host(flow)
    if any(operation.code is CONVERT for operation in flow.operations):
        flow.rewrite({CONVERT: [convert_on_the_driver]})


def leave_views_to_the_host(flow: Dataflow) -> None:
    """Drop each reshape or conversion of a value that has just entered, or that only leaves."""
    views = {operation.outputs[0]: operation for operation in flow.operations if operation.code in _VIEWS}
    if not views:
        return
    readers = flow.count_readers()
    for output, view in list(views.items()):
        source = view.inputs[0]
        if source in flow.entries and (view.code is CONVERT or readers[source] == 1):
            flow.entries[output] = flow.entries[source]._replace(operand=flow.values[output])
            del views[output]
    flow.operations = [operation for operation in flow.operations if operation.outputs[0] not in flow.entries]
    for position, (port, value) in enumerate(flow.results):
        while value in views:
            value = views[value].inputs[0]
        flow.results[position] = port, value
    flow.drop_unread()


def fold_constant_move(flow: Dataflow, operation: Lowered) -> int | None:
    """A reshaped or transposed constant is a constant."""
    x, y = flow.values[operation.inputs[0]], flow.values[operation.outputs[0]]
    order = _order(flow, operation) if operation.code == Op.TRANSPOSE else range(len(x.shape))
    if not isinstance(x.value, np.ndarray) or x.channels or order is None or not _stored_alike(x, y):
        return None
    data = np.ascontiguousarray(x.value.reshape(x.shape).transpose(order)).reshape(y.shape)
    return flow.add_value(y._replace(value=data))


def fold_constant_conversion(flow: Dataflow, operation: Lowered) -> int | None:
    """A converted constant is a constant."""
    x, y = flow.values[operation.inputs[0]], flow.values[operation.outputs[0]]
    if not isinstance(x.value, np.ndarray) or x.channels:
        return None
    try:
        data = converted_constant(
            tensor_of(x)._replace(data=x.value), tensor_of(y)._replace(shape=x.shape)
        ).data
    except ValueError:
        return None
    return flow.add_value(y._replace(value=np.asarray(data).reshape(y.shape)))


def merge_reshapes(flow: Dataflow, operation: Lowered) -> Sequence[Lowered] | int | None:
    """Of reshapes in a row, only the first's input and the last's shape matter."""
    if not _only_reshapes(flow, operation):
        return None
    source, (output,) = operation.inputs[0], operation.outputs
    origin = _before_reshapes(flow, source)
    for value in (origin, source):
        if flow.values[value].shape == flow.values[output].shape:
            return value
    if origin == source:
        return None
    merged = _reshape(flow, origin, output, operation.node)
    if flow.allows(merged):
        return [merged]
    return [operation._replace(inputs=(origin,))] if operation.code is CONVERT else None


def merge_conversions(flow: Dataflow, operation: Lowered) -> Sequence[Lowered] | int | None:
    """Conversions keep values, so two in a row are one, or none. Reshapes between them don't matter."""
    source, (output,) = operation.inputs[0], operation.outputs
    earlier = flow.writers.get(_before_reshapes(flow, source))
    if earlier is None or earlier.code is not CONVERT or _only_reshapes(flow, operation):
        return None
    origin = earlier.inputs[0]
    if earlier.outputs[0] == source or _stored_alike(flow.values[origin], flow.values[output]):
        return [operation._replace(inputs=(origin,))]
    return None


def merge_transposes(flow: Dataflow, operation: Lowered) -> Sequence[Lowered] | int | None:
    """Two transposes in a row are one, and one that moves only axes of size 1 is a reshape."""
    source, (output,), order = operation.inputs[0], operation.outputs, _order(flow, operation)
    if order is None:
        return None
    earlier, shape = flow.writers.get(source), flow.values[source].shape
    if earlier is not None and earlier.code == Op.TRANSPOSE and (first := _order(flow, earlier)) is not None:
        inputs = earlier.inputs[0], _integers(flow, [first[axis] for axis in order])
        merged = operation._replace(inputs=inputs)
    elif (moved := [axis for axis in order if shape[axis] > 1]) == sorted(moved):
        if shape == flow.values[output].shape:
            return source
        merged = _reshape(flow, source, output, operation.node)
    else:
        return None
    return [merged] if flow.allows(merged) else None


def fuse_activation(flow: Dataflow, operation: Lowered) -> Sequence[Lowered] | None:
    """A clamp becomes the fused activation of the operation before it, if nothing else reads that one."""
    source = operation.inputs[0]
    earlier, x = flow.writers.get(source), flow.values[source]
    if (
        earlier is None
        or earlier.code not in _FUSING
        or flow.readers[source] > 1
        or not _stored_alike(x, flow.values[operation.outputs[0]])
    ):
        return None
    call = flow.target.table.bind(earlier.code, flow.operands(earlier.inputs), [x])
    position = call.positions["activation"]
    assert isinstance(position, int)
    if flow.values[earlier.inputs[position]].value != Activation.NONE:
        return None
    clamp = flow.add_value(Operand(OperandCode.INT32, value=int(_CLAMPS[Op(operation.code)])))  # type: ignore[arg-type]
    inputs = (*earlier.inputs[:position], clamp, *earlier.inputs[position + 1 :])
    fused = earlier._replace(inputs=inputs, outputs=operation.outputs)
    return [fused] if flow.allows(fused) else None


def cancel_requantization(flow: Dataflow, operation: Lowered) -> int | None:
    """Quantising what was just dequantised, with the same parameters, gives back the same bytes."""
    earlier = flow.writers.get(operation.inputs[0])
    if earlier is None or earlier.code != Op.DEQUANTIZE:
        return None
    origin = earlier.inputs[0]
    return origin if flow.values[origin].storage == flow.values[operation.outputs[0]].storage else None


def skip_reshape_into_rows(flow: Dataflow, operation: Lowered) -> Sequence[Lowered] | None:
    """FULLY_CONNECTED cuts its input into rows itself, so it can take the value from before a reshape."""
    source = operation.inputs[0]
    origin = _before_reshapes(flow, source)
    if origin == source or flow.values[origin].shape[-1] != flow.values[source].shape[-1]:
        return None
    direct = operation._replace(inputs=(origin, *operation.inputs[1:]))
    return [direct] if flow.allows(direct) else None


def delay_reshape(flow: Dataflow, operation: Lowered) -> Sequence[Lowered] | None:
    """Do elementwise work before a reshape that only adds leading axes, so that it may meet the next one.

    Broadcasting adds those axes anyway, so beside an input that has them the reshape is not needed at all.
    """
    inputs = list(operation.inputs)
    for position, value in enumerate(inputs):
        origin = _before_reshapes(flow, value)
        if origin != value and _adds_leading_axes(flow.values[origin].shape, flow.values[value].shape):
            inputs[position] = origin
    if tuple(inputs) == operation.inputs:
        return None
    (output,) = operation.outputs
    y = flow.values[output]
    rank = max(len(flow.values[value].shape) for value in inputs)
    if rank == len(y.shape):
        steps = [operation._replace(inputs=tuple(inputs))]
    else:
        early = flow.add_value(y._replace(shape=y.shape[-rank:]))
        flow.readers[early] = 1
        steps = [
            operation._replace(inputs=tuple(inputs), outputs=(early,)),
            _reshape(flow, early, output, operation.node),
        ]
    return steps if all(map(flow.allows, steps)) else None


def convert_on_the_driver(flow: Dataflow, operation: Lowered) -> Sequence[Lowered] | None:
    """A conversion that neither cancels nor lies at an edge needs an operation, if the device has one."""
    source, (output,) = operation.inputs[0], operation.outputs
    x, y = flow.values[source], flow.values[output]
    if _stored_alike(x, y):
        real = _reshape(flow, source, output, operation.node)
    elif y.type == OperandCode.TENSOR_BOOL8:
        zero = flow.add_value(x._replace(shape=(1,), value=np.full(1, x.zero_point, DTYPES[x.type]), name=""))
        real = operation._replace(code=Op.NOT_EQUAL, inputs=(source, zero))
    elif all(value.scale in (0, 1) and not value.zero_point for value in (x, y)) and flow.allows(
        cast := operation._replace(code=Op.CAST)
    ):
        real = cast
    else:
        real = operation._replace(code=Op.DEQUANTIZE if x.scale else Op.QUANTIZE)
    return [real] if flow.allows(real) else None


def _stored_alike(x: Operand, y: Operand) -> bool:
    return (x.type, x.scale, x.zero_point) == (y.type, y.scale, y.zero_point)


def _only_reshapes(flow: Dataflow, operation: Lowered) -> bool:
    return operation.code in _VIEWS and _stored_alike(
        flow.values[operation.inputs[0]], flow.values[operation.outputs[0]]
    )


def _before_reshapes(flow: Dataflow, value: int) -> int:
    """The earliest value of which this one is only a reshape."""
    while (writer := flow.writers.get(value)) is not None and _only_reshapes(flow, writer):
        value = writer.inputs[0]
    return value


def _adds_leading_axes(before: Shape, after: Shape) -> bool:
    return after == (1,) * (len(after) - len(before)) + before


def _order(flow: Dataflow, transpose: Lowered) -> list[int] | None:
    """A TRANSPOSE's permutation, if it is a constant."""
    order = flow.values[transpose.inputs[1]].value
    return order.tolist() if isinstance(order, np.ndarray) and order.min() >= 0 else None


def _integers(flow: Dataflow, numbers: Sequence[int]) -> int:
    return flow.add_value(
        Operand(OperandCode.TENSOR_INT32, (len(numbers),), value=np.array(numbers, np.int32))
    )


def _reshape(flow: Dataflow, source: int, output: int, node: int) -> Lowered:
    return Lowered(Op.RESHAPE, (source, _integers(flow, flow.values[output].shape)), (output,), node)


_FUSING = frozenset(
    {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FULLY_CONNECTED, Op.AVERAGE_POOL_2D, Op.MAX_POOL_2D, Op.L2_POOL_2D}
    | {Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.GROUPED_CONV_2D, Op.TRANSPOSE_CONV_2D}
)
PASSES: dict[int | Extension, list[Pass]] = {
    **{code: [delay_reshape] for code in _ELEMENTWISE},
    **{code: [fuse_activation, delay_reshape] for code in _CLAMPS},
    **{code: [fold_constant_move, merge_reshapes] for code in _RESHAPES},
    CONVERT: [fold_constant_move, fold_constant_conversion, merge_reshapes, merge_conversions],
    Op.TRANSPOSE: [fold_constant_move, merge_transposes],
    Op.QUANTIZE: [cancel_requantization, delay_reshape],
    Op.FULLY_CONNECTED: [skip_reshape_into_rows],
}
