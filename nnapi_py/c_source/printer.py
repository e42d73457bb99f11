"""Prints models as the tables that `runtime.h` builds from, and whole programs around them."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from .. import declarations
from ..codes import MAX_COPIED_VALUE_SIZE, OperandCode
from ..linker import TABLE_GETTER, table_names
from ..operands import encode
from ..runtime import API
from ..spec import OMITTED, Array, Extension, ModelSpec, Operand, Operation
from ..table.violation import operation_name
from .literals import array_literal, comment, float_literal, rows_literal, string_literal

_WEIGHT_ALIGNMENT = 64
#: A model with more operands than this keeps its short arrays in a `_Pool`.
_MOST_UNPOOLED = 200
_TYPE_NAMES: dict[object, str] = {code: f"NN_{code.name}" for code in OperandCode}


class _Pool:
    """One named array that holds all of a large model's short arrays. With no name, each stands in place.

    GCC's optimiser compares every two arrays of a file, which takes many seconds once there are thousands.
    """

    def __init__(self, name: str = "") -> None:
        self._name, self._bytes = name, bytearray()
        self._places: dict[bytes, int] = {}

    def pointer(self, data: Array | bytes) -> str:
        """A C expression that points to these bytes."""
        raw = data if isinstance(data, bytes) else data.tobytes()
        if not self._name or not 0 < len(raw) <= MAX_COPIED_VALUE_SIZE:
            return array_literal(data)
        if raw not in self._places:
            self._places[raw] = len(self._bytes) // 4
            self._bytes += raw + bytes(-len(raw) % 4)
        return f"{self._name} + {self._places[raw]}"

    def indexes(self, numbers: Sequence[int]) -> str:
        """An `nn_list` of these numbers."""
        return f"{{{len(numbers)}, {self.pointer(np.array(numbers, np.uint32))}}}"

    def definition(self) -> str:
        """The array itself, once everything is in it."""
        words = textwrap.fill(", ".join(map(str, np.frombuffer(self._bytes, np.uint32).tolist())), 100)
        return f"static const uint32_t {self._name}[] = {{\n{words}}};\n" if words else ""


class Printer:
    """Writes the parts of one C file for NNAPI: `runtime()` first, and then any number of `model()`s.

    With `separate_weights`, constants of over 128 bytes are left out of the text and gathered in `weights`.
    The program then passes those bytes to `nn_build`. Equal constants are stored once.
    """

    api = API

    def __init__(self, *, separate_weights: bool = False) -> None:
        self.weights = bytearray()
        self._separate_weights = separate_weights
        self._offsets: dict[bytes, int] = {}

    def runtime(self) -> str:
        """The C runtime. Its functions are all static, so each file of a program may hold a copy."""
        functions = {
            **declarations.functions("", declarations.PROTOTYPES),
            **declarations.functions("", self.api.prototypes),
        }
        listed = [f"F({found.returns}, {name}, ({_parameters(found)}))" for name, found in functions.items()]
        in_table = [f"F({name.removeprefix(API.prefix)})" for name in table_names(API, range(1, 6))]
        lines = [
            "#ifndef NN_FUNCTIONS",
            f"#define NN_PREFIX {string_literal(self.api.prefix)}",
            f"#define NN_LIBRARIES {', '.join(map(string_literal, self.api.library_names))}",
            f"#define NN_RESULTS {', '.join(string_literal(result.name) for result in self.api.results)}",
            *(["#define NN_HAS_ZERO_POINTS"] if "Model_setOperandPerChannelQuantParams" in functions else []),
            *(f"#define {name} {int(code)}" for code, name in _TYPE_NAMES.items()),  # type: ignore[call-overload]
            " \\\n    ".join(["#define NN_FUNCTIONS(F)", *listed]),
            f"#define NN_TABLE_GETTER {string_literal(TABLE_GETTER) if self.api is API else 'NULL'}",
            " \\\n    ".join(["#define NN_TABLE(F)", *textwrap.wrap(" ".join(in_table), 100)]),
            "#endif",
            files(__package__).joinpath("runtime.h").read_text(),
        ]
        return "\n".join(lines)

    def model(self, spec: ModelSpec, name: str) -> str:
        """`static const nn_model NAME`, after the models that it refers to. The spec may be invalid."""
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} can't be a name in C")
        spec = self._as_sent(spec)
        parts, referenced = [], {}
        pool = _Pool(f"{name}_words" if len(spec.operands) > _MOST_UNPOOLED else "")
        for index, operand in enumerate(spec.operands):
            if isinstance(operand.value, ModelSpec) and id(operand.value) not in referenced:
                referenced[id(operand.value)] = f"{name}_{index}"
                parts.append(self.model(operand.value, f"{name}_{index}"))
        operands = [
            f"{comment(f'{index} {operand.name}'.strip())} {self._operand(operand, referenced, pool)}"
            for index, operand in enumerate(spec.operands)
        ]
        fields = [
            rows_literal("nn_operand", operands),
            rows_literal("nn_operation", [_operation(operation, pool) for operation in spec.operations]),
            pool.indexes(spec.inputs),
            pool.indexes(spec.outputs),
            str(int(spec.relaxed)),
        ]
        body = "".join(f"  {field},\n" for field in fields)
        return "".join([*parts, pool.definition(), f"static const nn_model {name} = {{\n{body}}};\n"])

    def store(self, raw: bytes | memoryview) -> int:
        """Where these bytes are in `weights`. They are added if they are not there yet."""
        key = hashlib.sha256(raw).digest()
        if key not in self._offsets:
            self.weights += bytes(-len(self.weights) % _WEIGHT_ALIGNMENT)
            self._offsets[key] = len(self.weights)
            self.weights += raw
        return self._offsets[key]

    def tensors(
        self, arrays: Sequence[Array | None], tolerances: Sequence[tuple[float, float] | None] | None = None
    ) -> str:
        """A pointer to an `nn_tensor` for each array. An input of None is omitted.

        Expected outputs come with `tolerances`: an absolute and a relative one each, or None for any values.
        """
        rows = []
        for position, array in enumerate(arrays):
            if array is None:
                rows.append("{.data = NULL}")
                continue
            fields = [f".shape = {_Pool().indexes(array.shape)}", f".length = {array.nbytes}"]
            if tolerances is not None:
                atol, rtol = tolerances[position] or (-1, 0)
                fields.append(f".atol = {float(atol)!r}, .rtol = {float(rtol)!r}")
            fields.append(f".kind = '{array.dtype.kind}', .item = {array.itemsize}")
            rows.append(
                f"{{{', '.join(fields)},\n      .data = {array_literal(array if array.size else b'')}}}"
            )
        return "(const nn_tensor[]){\n" + "".join(f"    {row},\n" for row in rows) + "  }" if rows else "NULL"

    def reproducer(
        self,
        spec: ModelSpec,
        inputs: Sequence[Array | None],
        expected: Sequence[Array],
        tolerances: Sequence[tuple[float, float] | None],
        *,
        device: str | None = None,
        note: str = "",
    ) -> str:
        """A whole program that computes the model once: `cc NAME.c -ldl -lm && ./a.out [LIBRARY [DEVICE]]`.

        It exits with 1 if a call fails or an output is beyond its tolerance, and with 2 if it can't open the
        driver. `tolerances` are as for `tensors`, and `note` becomes a comment at the top.
        """
        if self._separate_weights:
            raise ValueError("a reproducer holds its own weights, so it can't have separate_weights")
        if (len(inputs), len(expected), len(tolerances)) != (len(spec.inputs), *[len(spec.outputs)] * 2):
            raise ValueError(
                "there must be an array for each input, and an array and a tolerance for each output"
            )
        parts = [
            *map(comment, note.splitlines()),
            comment("cc THIS.c -ldl -lm && ./a.out [LIBRARY [DEVICE]]   Exits with 1 while the fault lasts."),
            self.runtime(),
            self.model(spec, "model"),
            f"static const nn_tensor *const inputs = {self.tensors(inputs)};",
            f"static const nn_tensor *const expected = {self.tensors(expected, tolerances)};",
            f"static const char *const device = {string_literal(device) if device else 'NULL'};",
            files(__package__).joinpath("reproducer.c").read_text(),
        ]
        return "\n".join(parts)

    def _as_sent(self, spec: ModelSpec) -> ModelSpec:
        """The spec with the very operands and operations that the API's C calls get."""
        return spec

    def _operand(self, operand: Operand, referenced: dict[int, str], pool: _Pool) -> str:
        fields = [_code(operand.type, _TYPE_NAMES.get(operand.type))]
        if operand.shape:
            fields.append(f".shape = {pool.indexes(operand.shape)}")
        if operand.scale or operand.zero_point:
            fields.append(f".scale = {float_literal(operand.scale)}, .zero_point = {int(operand.zero_point)}")
        if operand.channels:
            scales = np.asarray(operand.channels.scales, np.float32)
            channels = (
                f".axis = {operand.channels.axis}, .count = {scales.size}, .scales = {array_literal(scales)}"
            )
            if operand.channels.zero_points is not None:
                zeros = np.asarray(operand.channels.zero_points, np.int32)
                channels += f", .zero_count = {zeros.size}, .zero_points = {array_literal(zeros)}"
            fields.append(f".channels = {{{channels}}}")
        if isinstance(operand.value, ModelSpec):
            fields.append(f".source = NN_REFERENCE, .value = &{referenced[id(operand.value)]}")
        elif operand.value is OMITTED:
            fields.append(".source = NN_INLINE")
        elif operand.value is not None:
            fields.append(self._constant(operand, pool))
        return f"{{{', '.join(fields)}}}"

    def _constant(self, operand: Operand, pool: _Pool) -> str:
        value = operand.value
        data = encode(operand.type, np.asarray(value) if isinstance(value, int | float) else value)
        raw = data if isinstance(data, bytes) else data.reshape(-1).view(np.uint8).data
        if not self._separate_weights or len(raw) <= MAX_COPIED_VALUE_SIZE:
            pointer = pool.pointer(data) if len(raw) else "NULL"
            return f".source = NN_INLINE, .length = {len(raw)}, .value = {pointer}"
        return f".source = NN_WEIGHTS, .length = {len(raw)}, .offset = {self.store(raw)}u"


def _parameters(function: declarations.Function) -> str:
    return ", ".join(_plain(ctype) for ctype, _ in function.parameters) or "void"


def _plain(ctype: str) -> str:
    """A parameter's type without the API's own names, which are all pointers or enumerations."""
    if "*" in ctype:
        return "const void *" if ctype.startswith("const") else "void *"
    return "int32_t" if ctype.endswith("Type") else ctype


def _code(code: Any, name: str | None = None) -> str:
    if isinstance(code, Extension):
        return f".code = {code.code}, .extension = {string_literal(code.name)}"
    return f".code = {name or int(code)}"


def _operation(operation: Operation, pool: _Pool) -> str:
    code, inputs, outputs = operation
    sides = f".inputs = {pool.indexes(inputs)}, .outputs = {pool.indexes(outputs)}"
    return f"{comment(operation_name(code))} {{{_code(code)}, {sides}}}"
