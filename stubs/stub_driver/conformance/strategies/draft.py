"""One operation as it is being drawn.

A recipe gives what the operation table can't: shapes that fit each other, and sensible values. The table
gives the signature, every type, fixed quantisation, rank limits, and the options that the recipe leaves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnapi_py.codes import Op, Padding
from nnapi_py.spec import DTYPES, Array, ChannelScales, Extension, Operand, Operation, Shape
from nnapi_py.table import NNAPI, Definition, Kind, Parameter, Violation
from nnapi_py.table.arguments import constant
from nnapi_py.table.checks import TYPE_LEVELS, ZERO_POINTS
from nnapi_py.table.parameters import BOOL, F16, PER_CHANNEL, spread
from nnapi_py.table.sizes import float32

from . import values as contents
from .focus import Sizes, Values
from .sketch import Drawn, Sketch, Unfit

Recipe: TypeAlias = "Callable[[Draft], object]"
RECIPES: dict[int | Extension, Recipe] = {}

_HIGHEST_RANK = 5
_LARGEST_RESULT = 4 * Sizes.HUGE.value
#: The width of the real range of a quantised tensor. Results both fit and saturate.
_SPANS = (4.0, 15.3, 2.1, 7.7)
#: With extreme scales, how a further input's range compares with the first one's.
_RATIOS = 1, 1 / 50, 50
#: What all of an operation's scales may be multiplied by.
_UNITS = (1.0, 2.0**-6, 40.0, 1e-3, 2.0**-14, 1e3)
#: With a smaller scale, an activation's limit is beyond int32, and Android's CPU device overflows.
_SMALLEST_SCALE = 2.0**-28
#: A sum of this many values of the coarse grid is exact in float16, and one of the fine grid in float32.
_NARROW_TERMS, _FINE_TERMS = 128, 2048


def recipe(*codes: Op) -> Callable[[Recipe], Recipe]:
    """Register the function that draws these operations' operands."""

    def register(function: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(codes, function))
        return function

    return register


class Draft:
    """An operation of the main type `main`. Its leading tensor is `source`, if that fits."""

    def __init__(
        self, sketch: Sketch, definition: Definition, main: int, source: Drawn | None = None
    ) -> None:
        self.sketch, self.definition, self.main, self._source = sketch, definition, main, source
        self.pick, self.number, self.flag, self.rng = sketch.pick, sketch.number, sketch.flag, sketch.rng
        self.sizes, self.size, self.unusual = sketch.sizes, sketch.size, sketch.unusual
        self.values = sketch.values
        #: What the scales that are drawn get multiplied by. A recipe may change it before it draws any.
        self.unit = self.pick(_UNITS) if self.values is Values.SCALES else 1.0
        #: The real magnitude of the results, where a recipe knows it. Their quantisation is made to fit.
        self.result_reach: float | None = None
        forms = [form for form in definition.signatures if form.level <= sketch.level]
        # A typical window has the first signature, which is NHWC with a padding scheme, and that is SAME.
        wish = 1 if "pad_left" in definition.parameters and sketch.focus.is_typical() else None
        self.signature = forms[sketch.count(len(forms), wish, len(forms), "signature") - 1]
        #: Whether a driver may compute it in float16.
        self.narrow = sketch.spec.relaxed or main == F16
        self._parameters = {parameter.name: parameter for parameter in self.signature.inputs}
        self._given: dict[str, list[Drawn]] = {}
        #: Outputs that a recipe fixes: their number, or their type and quantisation by name.
        self.output_count = len(self.signature.outputs)
        self.output_like: dict[str, Operand] = {}
        if "padding" in self and "pad_left" in definition.parameters:
            self.set(padding=(Padding.SAME, Padding.VALID)[sketch.count(2, wish, 2, "padding") - 1])

    def __contains__(self, name: str) -> bool:
        return name in self._parameters

    def set(self, **settings: Any) -> None:
        """Make these inputs constants, where the signature has them."""
        for name, value in settings.items():
            if name in self:
                self.use(name, self.sketch.constant(constant(self._parameters[name], value, self.main)))

    def use(self, name: str, tensor: Drawn) -> Drawn:
        """Give an input, or the next of a variadic one."""
        self._given.setdefault(name, []).append(tensor)
        return tensor

    def reads(self, tensor: Drawn) -> bool:
        """Whether the tensor is one of its inputs."""
        return any(tensor in given for given in self._given.values())

    def setting(self, name: str) -> Any:
        """An input's constant value. One that isn't set yet is drawn from its choices, or has its default."""
        if name not in self:
            return self.definition.defaults.get(name)
        if name not in self._given:
            parameter = self._parameters[name]
            options = (
                (False, True) if parameter.types is BOOL else list(parameter.choices or [parameter.default])
            )
            self.set(**{name: self.pick(options)})
        return self._given[name][0].operand.value

    def ranks(self, name: str) -> range:
        """The ranks that the table allows for an input."""
        low, high = self._parameters[name].rank or (1, _HIGHEST_RANK)
        return range(low, min(high, _HIGHEST_RANK) + 1)

    def shape(self, ranks: Sequence[int], cost: int = 1, most: int = Sizes.HUGE.value) -> Shape:
        """A leading tensor's shape. `cost` and `most` are for `Sketch.sizes`."""
        rank = self.pick(ranks)
        return self.sizes(*[(9, 6, 4, 4, 3)[rank - 1]] * rank, cost=cost, most=most)

    def reach(self, usual: float, narrow: float = 2**12, wide: float = 2**24) -> float:
        """The largest magnitude for a tensor: `usual`, or for large values up to `narrow` or `wide`."""
        if self.values is not Values.LARGE or self.main in ZERO_POINTS:
            return usual
        most = narrow if self.narrow else wide
        return max(usual, self.pick((most, most / 16, min(most, 256))))

    def axis(self, rank: int) -> int:
        """An axis, counted from either end."""
        return self.pick([*range(rank), *range(-rank, 0)])

    def lead(
        self,
        name: str,
        shape: Shape = (),
        low: float = 0,
        high: float = 0,
        ranks: Sequence[int] = (),
        **options: Any,
    ) -> Drawn:
        """The tensor that the operation works on: an earlier result, or else a new model input of `shape`.

        Its values are from `low` to `high`, or by default of any magnitude. `options` are for `tensor`.
        """
        if not high:
            high = self.reach(8)
            low = -high
        source, self._source = self._source, None
        ranks = ranks or self.ranks(name)
        if source and source.values is not None and len(source.shape) in ranks:
            reals = contents.real(source.operand, source.values)
            unbounded = low < 0 and source.values.dtype.kind != "f" and source.values.itemsize == 1
            if unbounded or low <= reals.min() <= reals.max() <= high:
                return self.use(name, source)
        return self.tensor(name, shape or self.shape(ranks), low, high, constant=False, **options)

    def tensor(
        self,
        name: str,
        shape: Shape,
        low: float = -2,
        high: float = 2,
        *,
        constant: bool | None = None,
        coarse: bool = False,
        leans: bool = True,
        **declared: Any,
    ) -> Drawn:
        """A new tensor of values from `low` to `high`. `declared` is for `declare`.

        Without `leans`, its floats keep both signs in a model of one-sided values.
        """
        operand = self.declare(name, shape, **declared)
        steps = contents.COARSE if coarse or self.narrow or operand.type == F16 else contents.FINE
        # Float weights keep both signs, or long sums would outgrow the bits that keep them exact.
        leans = self.values is Values.ONE_SIDED and low < 0 and (leans or DTYPES[operand.type].itemsize == 1)
        upper = leans and not self.flag()

        def make() -> Array:
            values = contents.uniform(self.rng, operand, low, high, steps)
            if self.values is Values.SPARSE and low < 0:
                return contents.sparse(self.rng, operand, values)
            return contents.one_sided(self.rng, operand, values, upper) if leans else values

        return self.fill(name, operand, make, constant)

    def weights(
        self, name: str, shape: Shape, reach: float = 1, coarse: bool = True, **declared: Any
    ) -> Drawn:
        """A new tensor that others are multiplied by. It is usually a constant."""
        constant = not self.flag(4)
        return self.tensor(
            name, shape, -reach, reach, constant=constant, coarse=coarse, leans=False, **declared
        )

    def data(self, name: str, reals: Any, *, constant: bool | None = None, **declared: Any) -> Drawn:
        """A new tensor that holds these real numbers. A function that gives some is called as in `fill`."""
        both = [reals(), reals()] if callable(reals) else [reals]
        operand = self.declare(name, np.shape(both[0]), **declared)
        stored = [contents.stored(operand, np.asarray(each)) for each in both]
        return self.fill(name, operand, stored.pop if callable(reals) else stored[0], constant)

    def fill(self, name: str, operand: Operand, values: Any, constant: bool | None = None) -> Drawn:
        """Give an input as a constant or as a model input. A model needs one of the latter.

        If `values` is a function, it is called again for other contents that would do as well.
        """
        if constant is None:
            constant = self.flag()
        if callable(values):
            self.sketch.alternatives[len(self.sketch.spec.operands)] = values()
            values = values()
        if constant and self.sketch.inputs:
            return self.use(name, self.sketch.constant(operand._replace(value=values)))
        return self.use(name, self.sketch.input(operand, values))

    def held(self, tensor: Drawn) -> list[Array]:
        """The arrays with a tensor's contents and its alternative ones."""
        first = tensor.operand.value if tensor.values is None else tensor.values
        other = self.sketch.alternatives.get(tensor.index)
        return [first] if other is None else [first, other]

    def thin(self, tensor: Drawn, terms: int, multiplied: bool = False) -> None:
        """Change a new float tensor so that a sum of `terms` of its elements is exact in any order.

        In float16 most elements become 0. In float32 they move to the coarse grid, unless they are
        `multiplied` by others: those sums have both signs, and grow slowly.
        """
        for values in self.held(tensor) if tensor.index in self.sketch.alternatives else ():
            if values.dtype.kind == "f" and self.narrow and terms > _NARROW_TERMS:
                values *= self.rng.random(values.shape, np.float32) < _NARROW_TERMS / terms
            elif values.dtype.kind == "f" and terms > _FINE_TERMS and not multiplied:
                grid = 2.0 ** math.ceil(math.log2(np.abs(values).max() or 1)) / contents.COARSE
                values[...] = np.round(values / grid) * grid

    def result(self, name: str) -> Operand:
        """Draw an output's type and quantisation now, for a recipe that depends on them."""
        parameter = next(found for found in self.signature.outputs if found.name == name)
        self.output_like[name] = self._declare(parameter, None, None)
        return self.output_like[name]

    def declare(
        self, name: str, shape: Shape, scale: float | None = None, like: Operand | None = None, axis: int = 0
    ) -> Operand:
        """An input's type and quantisation: as the table fixes them, as `scale` or `like` says, or drawn."""
        return self._declare(self._parameters[name], scale, like, shape, axis)

    def _declare(
        self,
        parameter: Parameter,
        scale: float | None,
        like: Operand | None,
        shape: Shape = (),
        axis: int = 0,
    ) -> Operand:
        if like:
            return Operand(like.type, shape, like.scale, like.zero_point)
        allowed = parameter.allowed(self.main)
        code = self.pick([code for code in allowed if TYPE_LEVELS.get(code, 1) <= self.sketch.level])
        fixed = parameter.quantization
        if isinstance(fixed, str):
            source = self._given[fixed][0].operand
            return Operand(code, shape, source.scale, source.zero_point)
        if isinstance(fixed, dict) and code in fixed:
            return Operand(code, shape, *fixed[code])
        if code == PER_CHANNEL:
            least = 0.01 if self.values is Values.SCALES else 0.25
            scales = (least ** self.rng.random(shape[axis]) / 127).astype(np.float32)
            return Operand(code, shape, channels=ChannelScales(scales, axis))
        if scale is not None and DTYPES[code].kind in "iu":
            return Operand(code, shape, float32(scale), contents.middle(code))
        if code not in ZERO_POINTS:
            return Operand(code, shape)
        (low, high), centre = ZERO_POINTS[code], contents.middle(code)
        zero_points = centre, centre - (high - low) // 7, centre + (high - low) // 5, low
        if self.values is Values.SCALES:
            zero_points = low, high, high, int(self.rng.integers(low, high, endpoint=True))
        span = self.pick(_SPANS) * self.unit
        if self.values is Values.SCALES and self._given and parameter in self.signature.inputs:
            span *= self.pick(_RATIOS)
        if self.result_reach and parameter in self.signature.outputs:
            shares = (0.1, 0.02, 8) if self.values is Values.LARGE else (2.0, 1.1, 4.3)
            span = self.result_reach * self.pick(shares)
        drawn = max(span / 256 ** DTYPES[code].itemsize, _SMALLEST_SCALE)
        return Operand(code, shape, float32(drawn), self.pick(zero_points))

    def finish(self) -> list[Drawn]:
        """Add the operation to the model, and return its results."""
        for parameter in self.signature.inputs:
            self.setting(parameter.name)
        inputs = [tensor for name in self._parameters for tensor in self._given[name]]
        like = [
            self._declare(parameter, None, self.output_like.get(parameter.name))
            for parameter in spread(self.signature.outputs, self.output_count) or ()
        ]
        known = [t.operand if t.values is None else t.operand._replace(value=t.values) for t in inputs]
        try:
            outputs, level = NNAPI.infer(self.definition.code, known, like)
        except Violation as violation:
            if violation.kind is not Kind.QUANTIZATION:
                raise
            raise Unfit from None
        if level > self.sketch.level or any(math.prod(y.shape) > _LARGEST_RESULT for y in outputs):
            raise Unfit
        spec = self.sketch.spec
        results = [Drawn(spec.add(output), output) for output in outputs]
        indexes = (tuple(tensor.index for tensor in tensors) for tensors in (inputs, results))
        spec.operations.append(Operation(self.definition.code, *indexes))
        return results
