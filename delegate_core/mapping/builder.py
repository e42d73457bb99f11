"""What a mapping is given to emit operations with."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nnapi_py.codes import MAX_COPIED_VALUE_SIZE, Activation, Op, OperandCode, Padding
from nnapi_py.spec import Array, Extension, ModelSpec, Operand, Operation, Shape
from nnapi_py.table import Violation

from ..graph.codes import dtype_name
from ..graph.model import Node, Tensor
from ..rewrites.bounds import WIDE_INTEGERS
from .carriers import carried
from .conversion import converted_constant
from .fragment import CONVERT, Port, Slot, Step
from .operands import operand_of, operand_shape, tensor_of
from .refusal import Kind, Unsupported, or_refuse

if TYPE_CHECKING:
    from .mapper import Mapper

T = TypeVar("T")

_KIND_OF_FAULT = {
    "TYPE": Kind.UNSUPPORTED_INPUT_TYPE,
    "RANK": Kind.UNSUPPORTED_OPERAND_RANK,
    "SHAPE": Kind.UNSUPPORTED_OPERAND_SIZE,
    "QUANTIZATION": Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS,
    "COUNT": Kind.UNSUPPORTED_OPERATOR_VARIANT,
}
_SCALARS = frozenset({int, bool, float, Activation, Padding})


@lru_cache(maxsize=4096, typed=True)
def _scalar(value: bool | int | float) -> Operand:
    if isinstance(value, (bool, np.bool_)):
        return Operand(OperandCode.BOOL, value=bool(value))
    if isinstance(value, (int, np.integer)):
        return Operand(OperandCode.INT32, value=int(value))
    return Operand(OperandCode.FLOAT32, value=float(value))


def _constant(data: Array, scale: float, zero_point: int) -> Tensor:
    return Tensor(dtype_name(data.dtype), data.shape, float(np.float32(scale)), zero_point, data)


@lru_cache(maxsize=4096)
def _small_constant(data: bytes, dtype: np.dtype[Any], shape: Shape, scale: float, zero_point: int) -> Tensor:
    """Shapes, paddings and numbers recur. As one tensor, they are one operand of the model."""
    return _constant(np.frombuffer(data, dtype).reshape(shape), scale, zero_point)


class Builder:
    """Collects the operations of one node, checking each against the operation table and the feature level.

    Mappings think in TFLite's tensors. The builder chooses the operand for each (see `operands`), so a
    tensor of rank 0 or above 4 reaches an operation with other axes: `reshape` it first where axes matter.
    """

    __slots__ = ("inlined", "joined", "level", "mapper", "node", "outputs", "reads", "steps", "writes")

    def __init__(self, mapper: Mapper, node: Node) -> None:
        self.mapper = mapper
        #: The feature level to emit for, from 1 to 8.
        self.level = mapper.target.oldest_level or mapper.target.level
        self.node = node
        #: The node's output tensors, which the mapping's results must match in type, quantisation and size.
        self.outputs: list[Tensor] = []
        for index in node.outputs:
            self.outputs.append(mapper.tensors[index])
        self.steps: list[Step] = []
        self.reads: list[tuple[Slot, Tensor]] = []
        self.writes: list[Port] = []
        #: One number: how many nodes of called subgraphs were mapped for this one, in ways that failed too.
        self.inlined = [0]
        #: Each tensor that this node has joined along the first axis so far, by id, with its parts.
        self.joined: dict[int, tuple[Tensor, Sequence[Tensor]]] = {}

    @property
    def output(self) -> Tensor:
        """The node's first output tensor."""
        if not self.outputs:
            raise Unsupported(Kind.MISSING_REQUIRED_OPERAND, "it has no output")
        return self.outputs[0]

    def tensor(self, index: int) -> Tensor:
        """A tensor of the subgraph, for use as an input."""
        tensor = self.mapper.tensors[index]
        if tensor.data is None:
            self.reads.append((index, tensor))
        return tensor

    def op(self, code: int | Extension, *inputs: Any, like: Tensor | None = None) -> Tensor:
        """Emit an operation with one output, and return that output. See `ops`."""
        return self.emit(code, inputs, () if like is None else (like,))[0]

    def ops(self, code: int | Extension, *inputs: Any, like: Sequence[Tensor] = ()) -> list[Tensor]:
        """Emit an operation and return its outputs, whose shapes are inferred.

        An input is a `Tensor`, a Python number for a scalar, a list or tuple for an int32 tensor, an array,
        or an exact `Operand`. Outputs take their type and quantisation from `like`, where given.
        """
        return self.emit(code, inputs, like)

    def emit(self, code: int | Extension, inputs: Sequence[Any], like: Sequence[Tensor] = ()) -> list[Tensor]:
        """As `ops`, with the inputs in one sequence."""
        mapper = self.mapper
        known, table = mapper.operands, mapper.target.table
        operands, models = [], []
        for value in inputs:
            operands.append(known.get(id(value)) or self.operand(value))
        for model in like:
            models.append(self.operand(model))
        try:
            results, level = table.infer(code, operands, models, mapper.checked)
        except Violation as violation:
            kind = _KIND_OF_FAULT.get(violation.kind.name, Kind.UNSUPPORTED_OPERAND_VALUE)
            raise Unsupported(kind, f"{table.name_of(code)}: {violation.rule}") from None
        if level > mapper.target.level:
            raise Unsupported(
                Kind.UNSUPPORTED_ANDROID_VERSION,
                f"{table.name_of(code)} needs feature level {level} for these operands, "
                f"and the target has {mapper.target.level}",
                f"feature level {level}",
            )
        if refusal := mapper.target.refusal(code, operands, results):
            mapper.tried.append(refusal)
            raise Unsupported(*refusal)
        tensors: list[Tensor] = []
        for position, result in enumerate(results):
            shape = result.shape
            if not shape or 0 in shape:
                raise Unsupported(
                    Kind.INPUT_TENSOR_SHOULD_HAVE_CONSTANT_SHAPE,
                    f"the output of {table.name_of(code)} is empty, or its shape is known only at run time",
                    "constant operands",
                )
            if position < len(like):
                model = like[position]
                tensor = Tensor(model.dtype, shape, model.scale, model.zero_point)
                if shape == models[position].shape and model.data is None and model.channels is None:
                    mapper.checked.add(id(models[position]))
            else:
                tensor = self._inferred(result, inputs[0])
            known[id(tensor)] = result
            tensors.append(tensor)
        mapper.met += tensors
        self.steps.append(Step(code, operands, results))
        return tensors

    def named(self, code: int | Extension, like: Sequence[Tensor] = (), /, **inputs: Any) -> list[Tensor]:
        """As `ops`, with the inputs under the operation table's names. Optional ones may be left out."""
        given = {name: self.operand(x) if type(x) is Tensor else x for name, x in inputs.items()}
        return self.emit(code, self.mapper.target.table[code].arrange(**given), like)

    def _inferred(self, result: Operand, first: Any) -> Tensor:
        """The tensor for an output that no `like` describes. It keeps the first input's dtype if it can."""
        tensor = tensor_of(result)
        if type(first) is not Tensor or (source := self.operand(first)).type != result.type:
            return tensor
        if (source.scale, source.zero_point) == (result.scale, result.zero_point):
            return Tensor(first.dtype, result.shape, first.scale, first.zero_point)
        shift = first.zero_point - source.zero_point
        return tensor._replace(dtype=first.dtype, zero_point=result.zero_point + shift)

    def operand(self, value: Any) -> Operand:
        """The operand that `ops` passes for an input."""
        mapper = self.mapper
        operand = mapper.operands.get(id(value))
        if operand is not None:
            return operand
        kind = type(value)
        if kind is Tensor or kind in _SCALARS:
            target = mapper.target
            operand = operand_of(value, target.level, target.signed) if kind is Tensor else _scalar(value)
            mapper.operands[id(value)] = operand
            mapper.met.append(value)
            return operand
        if kind is Operand:
            return value
        if isinstance(value, (list, tuple)):
            return self.operand(self.constant(np.array(value, np.int64)))
        if isinstance(value, np.ndarray):
            return self.operand(self.constant(value))
        return _scalar(value)

    def constant(self, data: Array, scale: float = 0.0, zero_point: int = 0) -> Tensor:
        """A constant tensor that holds `data`."""
        data = np.asarray(data, order="C")
        if data.nbytes <= MAX_COPIED_VALUE_SIZE:
            return _small_constant(data.tobytes(), data.dtype, data.shape, scale, zero_point)
        return _constant(data, scale, zero_point)

    def value(self, tensor: Tensor, role: str) -> Array:
        """The elements of an input that has to be constant. `role` names it in the refusal if it isn't."""
        if tensor.data is None:
            raise Unsupported(
                Kind.INPUT_TENSOR_SHOULD_HAVE_CONSTANT_SHAPE,
                f"{role} {tensor.name!r} is computed at run time",
                f"a constant operand for {role}",
            )
        return tensor.data

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        """`tensor` with another shape of the same size. It costs an operation only if the operand changes."""
        shape = tuple(shape)
        if shape == tensor.shape:
            return tensor
        if math.prod(shape) != tensor.size:
            raise Unsupported(
                Kind.UNSUPPORTED_OPERAND_SIZE, f"shape {list(tensor.shape)} can't be viewed as {list(shape)}"
            )
        if tensor.data is not None and tensor.channels is None:
            return tensor._replace(shape=shape, data=tensor.data.reshape(shape))
        dimensions = operand_shape(shape)
        if self.operand(tensor).shape != dimensions:
            tensor = self._with_dimensions(tensor, dimensions)
        return self.view(tensor, shape=shape)

    def view(self, tensor: Tensor, **fields: Any) -> Tensor:
        """The same value as `tensor`, described with other fields that don't change its operand."""
        return self.standing_for(self.operand(tensor), tensor._replace(**fields))

    def standing_for(self, operand: Operand, tensor: Tensor) -> Tensor:
        """`tensor`, which from now on reaches operations as `operand`."""
        self.mapper.operands[id(tensor)] = operand
        self.mapper.met.append(tensor)
        return tensor

    def converted(self, x: Tensor, like: Tensor) -> Tensor:
        """The real values of `x` in the type and quantisation of `like`. Both types must hold them.

        It costs no operation where it cancels a neighbouring node's opposite conversion, or lies at a
        partition's edge, where the host does it. Elsewhere the driver needs an operation for it. If it has
        none, the node is mapped again, and this call then refuses.
        """
        result = Tensor(like.dtype, x.shape, like.scale, like.zero_point, bounds=x.bounds)
        if x.data is not None:
            return or_refuse(converted_constant, x, result)
        if self.operand(x).storage == self.operand(result).storage:
            return self.standing_for(self.operand(x), result)
        return self._converted(x, result)

    def _converted(self, x: Tensor, result: Tensor) -> Tensor:
        if x.channels is not None:
            raise Unsupported(Kind.UNSUPPORTED_QUANTIZATION_TYPE, f"{x.name!r} is quantised per channel")
        step = Step(CONVERT, [self.operand(x)], [self.operand(result)])
        if refusal := self.mapper.target.refusal(CONVERT, step.inputs, step.outputs):
            raise Unsupported(*refusal)
        self.steps.append(step)
        return result

    def derived(self, weights: Tensor, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, which works something out from constant `weights`, and is called once for each `key`.

        Every signature and input shape of the model then shares the result.
        """
        derived = self.mapper.target.derived
        return make() if derived is None else derived.get(weights, key, make)

    def takes(self, code: int | Extension, *inputs: Any, like: Tensor | None = None) -> bool:
        """Whether the device takes this operation. It is asked now, so use a few fixed, small operands.

        It is for choosing a form by what the neighbouring nodes will be able to do. Nothing is emitted.
        """
        try:
            self.op(code, *inputs, like=like)
        except Unsupported:
            return False
        step, ask = self.steps.pop(), self.mapper.target.ask
        operands, count = [*step.inputs, *step.outputs], len(step.inputs)
        reads, writes = tuple(range(count)), tuple(range(count, len(operands)))
        fed = [index for index in reads if operands[index].value is None]
        spec = ModelSpec(
            operands, [Operation(code, reads, writes)], fed, [*writes], self.mapper.target.relaxed
        )
        return ask is None or ask(spec)

    def _with_dimensions(self, x: Tensor, dimensions: Shape) -> Tensor:
        """The operand of `x` reshaped: by an operation, in a type that carries it, or else by the host."""

        def by_operation(x: Tensor) -> Tensor:
            return self.first(
                lambda: self.op(Op.RESHAPE, x, dimensions), lambda: self._by_unit_axes(x, dimensions)
            )

        def by_host() -> Tensor:
            return self._converted(x, x._replace(shape=dimensions))

        if x.dtype in WIDE_INTEGERS and x.bounds is None:  # carrying these takes ten operations
            return self.first(lambda: by_operation(x), by_host, lambda: carried(self, by_operation, x))
        return self.first(lambda: carried(self, by_operation, x), by_host)

    def _by_unit_axes(self, x: Tensor, dimensions: Shape) -> Tensor:
        """Drop and insert axes of size 1. EXPAND_DIMS takes int32 on more devices than RESHAPE does."""
        have = self.operand(x).shape
        if [size for size in have if size != 1] != [size for size in dimensions if size != 1]:
            raise Unsupported(Kind.UNSUPPORTED_OPERAND_SIZE, "the shapes differ in more than axes of size 1")
        dropped, inserted, source = [], [], 0
        for axis, size in enumerate(dimensions):
            while size != 1 and have[source] == 1:
                dropped.append(source)
                source += 1
            if have[source : source + 1] == (size,):
                source += 1
            else:
                inserted.append(axis)
        dropped += range(source, len(have))
        if dropped:
            x = self.op(Op.SQUEEZE, x, dropped)
        for axis in inserted:
            x = self.op(Op.EXPAND_DIMS, x, axis)
        return x

    def copy(self, tensor: Tensor) -> Tensor:
        """The same elements as the result of an operation, for where a constant or an input won't do."""
        return self.reshape(self.op(Op.CAST, tensor, like=tensor), tensor.shape)

    def first(self, *ways: Callable[[], T]) -> T:
        """The result of the first way that is supported. If none is, the first one's refusal is raised."""
        refusals = []
        for way in ways:
            marks = len(self.steps), len(self.writes)
            try:
                return way()
            except Unsupported as refusal:
                refusals.append(refusal)
                del self.steps[marks[0] :], self.writes[marks[1] :]
        raise refusals[0]

    def conform(self, result: Tensor, wanted: Tensor) -> Tensor:
        """`result` in the shape of `wanted`, after checking that it can stand for that tensor."""
        return self._conformed(result, wanted)[0]

    def _conformed(self, result: Tensor, wanted: Tensor) -> tuple[Tensor, Operand]:
        if result.shape != wanted.shape:
            result = self.reshape(result, wanted.shape)
        have, want = self.operand(result), self.operand(wanted)
        if have.type != want.type:
            raise Unsupported(
                Kind.UNSUPPORTED_OUTPUT_TYPE,
                f"{wanted.name!r} is {wanted.dtype}, but the result is {result.dtype}",
            )
        if have.scale != want.scale or have.zero_point != want.zero_point:
            raise Unsupported(
                Kind.UNSUPPORTED_QUANTIZATION_PARAMETERS,
                f"{wanted.name!r} has scale {wanted.scale:g} and zero point {wanted.zero_point}, "
                f"but the result has {result.scale:g} and {result.zero_point}",
            )
        return result, have

    def write(self, slot: Slot, wanted: Tensor, result: Tensor) -> None:
        """Make `result` the value of a slot that holds a tensor like `wanted`."""
        self.writes.append(Port(slot, wanted, self._conformed(result, wanted)[1]))

    def update(self, state: Tensor, result: Tensor) -> None:
        """Make `result` the value that a variable input has from here on, and in the next invocation."""
        self.write(next(slot for slot, tensor in self.reads if tensor is state), state, result)
