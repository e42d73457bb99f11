"""A model's tensor, with numpy's operators."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import ClosedError
from .spec import DTYPES, Operand, Shape

if TYPE_CHECKING:
    from .model import Model


def _operator(function: str, *name: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    """The method for a binary operator, which calls a function of `expressions`."""

    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, Tensor | int | float | list | tuple | np.ndarray | np.generic):
            return NotImplemented
        return self._build(function, *name, *((other, self) if reflected else (self, other)))

    return method


class Tensor:
    """An operand of one model. It serves as its index wherever the low-level calls take one.

    Arithmetic, comparisons and subscripts add operations to the model, and give its new tensors.
    """

    #: Has numpy leave `array + tensor` to us.
    __array_ufunc__ = None
    __iter__ = None

    def __init__(self, owner: weakref.ref[Model], index: int, operand: Operand) -> None:
        self.owner, self.index, self.operand = owner, index, operand

    @property
    def shape(self) -> Shape:
        """Its sizes, with 0 for one that is unknown."""
        return self.operand.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """How it stores its elements."""
        return DTYPES[self.operand.type]

    __add__, __radd__ = _operator("arithmetic", "add"), _operator("arithmetic", "add", reflected=True)
    __sub__, __rsub__ = _operator("arithmetic", "sub"), _operator("arithmetic", "sub", reflected=True)
    __mul__, __rmul__ = _operator("arithmetic", "mul"), _operator("arithmetic", "mul", reflected=True)
    __pow__, __rpow__ = _operator("arithmetic", "pow"), _operator("arithmetic", "pow", reflected=True)
    __truediv__, __rtruediv__ = _operator("arithmetic", "div"), _operator("arithmetic", "div", reflected=True)
    __floordiv__ = _operator("arithmetic", "floor_div")
    __rfloordiv__ = _operator("arithmetic", "floor_div", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __lt__, __le__ = _operator("compare", "less"), _operator("compare", "less_equal")
    __gt__, __ge__ = _operator("compare", "greater"), _operator("compare", "greater_equal")
    __eq__ = _operator("compare", "equal")  # type: ignore[assignment]
    __ne__ = _operator("compare", "not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return self._build("negate", self)

    def __getitem__(self, key: Any) -> Tensor:
        return self._build("subscript", self, key)

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self} has no value until the model runs, so it is neither true nor false. "
            "Use model.ops.select to choose by it, and `is` to tell tensors apart"
        )

    def __index__(self) -> int:
        return self.index

    def __repr__(self) -> str:
        return f"<Tensor {self.index}: {DTYPES.get(self.operand.type, self.operand.type)} {self.shape}>"

    def _build(self, function: str, *arguments: Any) -> Tensor:
        model = self.owner()
        if model is None:
            raise ClosedError(f"the model of {self} no longer exists")
        return getattr(import_module(".expressions", __package__), function)(model, *arguments)
