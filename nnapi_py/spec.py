"""An NNAPI model as plain data. A spec may be invalid: testers need to describe mistakes too."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .codes import OperandCode
from .files import write_atomically

if TYPE_CHECKING:
    from .table import OperationTable

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Shape: TypeAlias = tuple[int, ...]

#: NNAPI measures an operand in a uint32.
MAX_OPERAND_BYTES = 2**32 - 1

#: How each operand type stores its elements.
DTYPES: dict[int, np.dtype[Any]] = {
    OperandCode.FLOAT32: np.dtype(np.float32),
    OperandCode.INT32: np.dtype(np.int32),
    OperandCode.UINT32: np.dtype(np.uint32),
    OperandCode.BOOL: np.dtype(np.bool_),
    OperandCode.FLOAT16: np.dtype(np.float16),
    OperandCode.TENSOR_FLOAT32: np.dtype(np.float32),
    OperandCode.TENSOR_FLOAT16: np.dtype(np.float16),
    OperandCode.TENSOR_INT32: np.dtype(np.int32),
    OperandCode.TENSOR_BOOL8: np.dtype(np.bool_),
    OperandCode.TENSOR_QUANT8_ASYMM: np.dtype(np.uint8),
    OperandCode.TENSOR_QUANT8_ASYMM_SIGNED: np.dtype(np.int8),
    OperandCode.TENSOR_QUANT8_SYMM: np.dtype(np.int8),
    OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL: np.dtype(np.int8),
    OperandCode.TENSOR_QUANT16_ASYMM: np.dtype(np.uint16),
    OperandCode.TENSOR_QUANT16_SYMM: np.dtype(np.int16),
}
SCALAR_TYPES = frozenset(code for code in OperandCode if not code.name.startswith("TENSOR_"))


class Omitted(enum.Enum):
    """The value of an optional operand that is left out."""

    OMITTED = "omitted"

    def __repr__(self) -> str:
        return "OMITTED"


OMITTED = Omitted.OMITTED


class ChannelScales(NamedTuple):
    """Per-channel quantisation: one float32 scale for each index along `axis`."""

    scales: Array
    axis: int = 0
    #: An int32 for each scale. Only Neuron has types with these.
    zero_points: Array | None = None


class Operand(NamedTuple):
    """One operand. In `shape`, 0 is an unknown size, and `()` on a tensor is an unknown rank.

    `value` is None unless the operand is a constant. Then it is a Python number for a scalar, an array
    for a tensor, `bytes` to send exactly those bytes, a `ModelSpec` for a subgraph, or `OMITTED`.
    """

    type: int
    shape: Shape = ()
    scale: float = 0.0
    zero_point: int = 0
    value: Any = None
    channels: ChannelScales | None = None
    name: str = ""

    @property
    def storage(self) -> tuple[int, Shape, float, int]:
        """The type, shape, scale and zero point. Operands that agree in these give bytes the same meaning."""
        return self.type, self.shape, self.scale, self.zero_point


class Extension(NamedTuple):
    """A vendor's operation: the extension's name and the operation's code within it."""

    name: str
    code: int = 0


class Operation(NamedTuple):
    """One operation. Inputs and outputs are positions in the model's operands."""

    code: int | Extension
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(eq=False)
class ModelSpec:
    """A whole model. `relaxed` lets a driver compute float32 in float16."""

    operands: list[Operand] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    relaxed: bool = False

    def add(self, operand: Operand) -> int:
        """Append an operand and return its index."""
        self.operands.append(operand)
        return len(self.operands) - 1

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a file, with its weights and subgraphs. After a failure the old file is as it was."""
        from .spec_io import dumps

        write_atomically(path, dumps(self))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> ModelSpec:
        """The spec that `save` wrote. Raises ValueError for any other file."""
        from .spec_io import loads

        try:
            return loads(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"can't load {os.fspath(path)!r}: {error}") from None

    def listing(self, table: OperationTable | None = None) -> str:
        """Text with a line for each operation, which `print` shows too. `table` defaults to NNAPI's."""
        from .listing import listing

        return listing(self, table)

    def __str__(self) -> str:
        return self.listing()
