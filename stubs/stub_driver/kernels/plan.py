"""Wraps a kernel for one operation with known shapes: layout, quantisation and fused activation."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnapi_py.codes import OperandCode
from nnapi_py.spec import DTYPES, SCALAR_TYPES, Array, Operand
from nnapi_py.table import Call

from .quantization import activation_range, is_quantized, quantize, tabulated, to_real
from .registry import Kernel, Site

_TO_NHWC = (0, 2, 3, 1)
_TO_NCHW = (0, 3, 1, 2)

#: A table for two inputs has 65,536 entries, which a smaller output would not repay.
_SMALLEST_TABULATED_PAIR = 4096

#: Takes what a kernel returned and the inputs that it was given.
_Storer: TypeAlias = Callable[[Any, Sequence[Any]], Any]


class BoundKernel(NamedTuple):
    """`run` takes the stored inputs at `positions`. It returns the stored output, or a list of several."""

    positions: Sequence[int]
    run: Callable[..., Any]


def make_plan(kernel: Kernel, call: Call, fixed: Mapping[int, Any]) -> BoundKernel:
    """Plan a call. `fixed` has, by position, the inputs that are the same in each run, scalars included."""
    if _is_empty(kernel, call):
        empty = [np.empty(output.shape, DTYPES[output.type]) for output in call.outputs]
        return BoundKernel((), lambda: empty if len(empty) > 1 else empty[0])
    # The integer kernels are Android's, for 8 bits. Neuron's 16-bit operations work on real values.
    if kernel.quantized and is_quantized(call.outputs[0]) and DTYPES[call.outputs[0].type].itemsize == 1:
        kernel = kernel.quantized
    site = _site(call, fixed)
    tensors = [position for position, operand in enumerate(call.inputs) if operand.type not in SCALAR_TYPES]
    if kernel.elementwise and _worth_a_table([call.inputs[position] for position in tensors], site.y):
        scalars = {position: value for position, value in fixed.items() if position not in tensors}
        compute = _bind(kernel, call, site, scalars, tensors)
        dtypes = [DTYPES[call.inputs[position].type] for position in tensors]
        return BoundKernel(tensors, tabulated(compute, *dtypes))
    varying = [position for position in tensors if position not in fixed]
    return BoundKernel(varying, _bind(kernel, call, site, fixed, varying))


def _is_empty(kernel: Kernel, call: Call) -> bool:
    """Whether there is nothing to compute. Otherwise a 0 in an output's shape is a size that data decides."""
    if not all(0 in output.shape for output in call.outputs):
        return False
    if any(operand.type == OperandCode.MODEL for operand in call.inputs):
        return False
    return kernel.staged or any(0 in x.shape and isinstance(x.value, np.ndarray) for x in call.inputs)


def _worth_a_table(tensors: Sequence[Operand], output: Operand) -> bool:
    if not all(is_quantized(tensor) and DTYPES[tensor.type].itemsize == 1 for tensor in tensors):
        return False
    return len(tensors) == 1 or (len(tensors) == 2 and math.prod(output.shape) >= _SMALLEST_TABULATED_PAIR)


def _site(call: Call, fixed: Mapping[int, Any]) -> Site:
    settings = dict(call.definition.defaults)
    for name, position in call.positions.items():
        if isinstance(position, int) and call.inputs[position].type in SCALAR_TYPES:
            settings[name] = fixed[position]

    def describe(operand: Operand, name: str = "") -> Operand:
        order = _TO_NHWC if _is_nchw(settings, operand, name) else range(len(operand.shape))
        return operand._replace(shape=tuple(operand.shape[axis] for axis in order), value=None)

    operands = {
        name: [describe(operand) for operand in call.inputs[position]]
        if isinstance(position, slice)
        else describe(call.inputs[position], name)
        for name, position in call.positions.items()
    }
    return Site(operands, settings, [describe(output) for output in call.outputs])


def _is_nchw(settings: Mapping[str, Any], operand: Operand, name: str = "") -> bool:
    return bool(settings.get("nchw")) and len(operand.shape) == 4 and name != "filter"


def _bind(
    kernel: Kernel, call: Call, site: Site, fixed: Mapping[int, Any], varying: Sequence[int]
) -> Callable[..., Any]:
    """The kernel as a function from the stored inputs at `varying` to the stored outputs.

    It outlives the run that made it, so it must not hold `call`, which has that run's inputs.
    """
    names = {position: name for name, position in call.positions.items() if isinstance(position, int)}
    loaders = [_loader(kernel, site, operand, names.get(at, "")) for at, operand in enumerate(call.inputs)]
    template = [fixed.get(position) for position in range(len(call.inputs))]
    for position, value in enumerate(template):
        if isinstance(value, np.ndarray) and (load := loaders[position]):
            template[position] = load(value)

    # What this signature lacks is None, or its default.
    arguments: dict[str, Any] = dict.fromkeys(call.definition.parameters)
    arguments.update({name: value for name, value in site.settings.items() if np.isscalar(value)})
    arguments.update({name: template[position] for name, position in call.positions.items()}, site=site)
    changing = {
        name: position
        for name, position in call.positions.items()
        if (isinstance(position, slice) or position in varying) and kernel.takes(name)
    }
    constant = {
        name: value for name, value in arguments.items() if kernel.takes(name) and name not in changing
    }
    function = partial(kernel.function, **constant) if constant else kernel.function
    if kernel.staged:
        function = _restaged(function) if changing else function()
        changing = {"x": call.positions["x"], **changing}
    store = _outputs_storer(kernel, call.definition.name, site, template)

    # Most kernels can take the arrays just as they come, which matters when operations are tiny.
    if not any(loaders[position] for position in varying):
        positions = list(changing.values())
        if list(changing) == kernel.leading(len(changing)) and positions == list(varying):
            return lambda *arrays: store(function(*arrays), arrays)
        spanned = slice(0, len(varying)) if list(varying) == list(range(len(varying))) else None
        if list(changing) == kernel.leading(1) and positions == [spanned]:
            return lambda *arrays: store(function(list(arrays)), arrays)

    def run(*arrays: Array) -> Any:
        values = template.copy()
        for position, array in zip(varying, arrays):
            load = loaders[position]
            values[position] = load(array) if load else array
        given = {name: values[position] for name, position in changing.items()}
        return store(function(given.pop("x"), **given) if kernel.staged else function(**given), values)

    return run


def _restaged(function: Callable[..., Any]) -> Callable[..., Any]:
    """A staged kernel whose weights come with each run."""
    return lambda x, **weights: function(**weights)(x)


def _outputs_storer(kernel: Kernel, title: str, site: Site, constants: Sequence[Any]) -> _Storer:
    """From all that the kernel returns to the stored output, or to a list of several."""
    kept = {id(constant) for constant in constants}
    storers = [_storer(kernel, site, output, kept) for output in site.outputs]

    def store(results: Any, inputs: Sequence[Any]) -> list[Array]:
        if not isinstance(results, (list, tuple)) or len(results) < len(storers):
            raise ValueError(f"the kernel of {title} must return {len(storers)} arrays")
        return [store_one(result, inputs) for store_one, result in zip(storers, results)]

    return store if len(storers) > 1 else storers[0]


def _loader(kernel: Kernel, site: Site, operand: Operand, name: str) -> Callable[[Array], Array] | None:
    """From an input's stored values to the kernel's argument, or None if they are the same."""
    transposed = _is_nchw(site.settings, operand, name)
    converted = not kernel.stored and (is_quantized(operand) or operand.type == OperandCode.TENSOR_FLOAT16)
    operand = operand._replace(value=None)

    def load(array: Array) -> Array:
        if converted:
            array = to_real(array, operand)
        return array.transpose(_TO_NHWC) if transposed else array

    return load if converted or transposed else None


def _storer(kernel: Kernel, site: Site, operand: Operand, constants: Container[int]) -> _Storer:
    """From one result to its stored values. It is clamped in place unless it is an input or a constant."""
    dtype = DTYPES.get(operand.type)
    transposed = _is_nchw(site.settings, operand)
    converted = not kernel.stored and is_quantized(operand)
    fused = "activation" in site.operands and not kernel.takes("activation")
    clamped = fused and operand.type != OperandCode.TENSOR_INT32
    low, high = map(np.array, activation_range(site.settings["activation"], operand) if clamped else (0, 0))
    least_rank = 0 if operand.type in SCALAR_TYPES else 1

    def store(array: Any, inputs: Sequence[Any]) -> Array:
        if array.__class__ is not np.ndarray or not array.ndim:
            first = array[0] if isinstance(array, (list, tuple)) else array
            array = np.array(first, ndmin=least_rank)
        if converted:
            array = quantize(array, operand)
        if clamped:
            fresh = array.base is None and array.dtype is dtype and id(array) not in constants
            for given in inputs:
                fresh = fresh and array is not given
            array = array.clip(low, high, array if fresh else None)
        if array.dtype is not dtype:
            array = np.asarray(array, dtype)
        return array.transpose(_TO_NCHW) if transposed else array

    return store
