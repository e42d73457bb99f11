"""A model: built from tensors and `ops`, call by call, or from a `ModelSpec`."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from . import formulas
from .arrays import convert_values
from .compilation import Compilation
from .device import Device
from .errors import BadDataError, Error, InputError
from .explain import explain_unsupported
from .memory import Memory
from .model_calls import ModelCalls
from .operands import tensor_type
from .spec import DTYPES, ModelSpec, Operand
from .tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from .operations import Operations
    from .runtime import Devices, Runtime


__all__ = ["Model", "Tensor"]


class Model(ModelCalls):
    """A model. Make its tensors with `input`, `constant` and `ops`, then `finish` and `compile` it."""

    def __init__(
        self, runtime: Runtime, spec: ModelSpec | None = None, memories: Sequence[Memory] = ()
    ) -> None:
        super().__init__(runtime)
        self._identity = weakref.ref(self)  # what tensors hold, so that they don't keep the model alive
        self._inputs: list[int] = []
        if spec is not None:
            self._load(spec, memories if self._calls.has("Model_setOperandValueFromMemory") else (), {})

    @property
    def ops(self) -> Operations:
        """Every operation as a method that returns its outputs: `model.ops.add(a, b, activation="relu")`."""
        from .ops import operations_of

        return operations_of(self)

    def input(
        self,
        shape: Sequence[int | None] | None,
        dtype: DTypeLike | int = np.float32,
        scale: ArrayLike = 0.0,
        zero_point: int = 0,
        *,
        axis: int = 0,
        name: str = "",
    ) -> Tensor:
        """The model's next input. The arguments are those of `tensor_type`."""
        tensor = self.tensor(tensor_type(shape, dtype, scale, zero_point, axis=axis, name=name))
        self._inputs.append(tensor.index)
        return tensor

    def constant(
        self,
        value: ArrayLike,
        dtype: DTypeLike | int | None = None,
        scale: ArrayLike = 0.0,
        zero_point: int = 0,
        *,
        axis: int = 0,
        name: str = "",
    ) -> Tensor:
        """A tensor with a copy of `value`. By default 64-bit numbers become float32 or int32."""
        array = np.atleast_1d(value)
        if dtype is None:
            narrowed = np.float32 if array.dtype.kind == "f" else np.int32
            dtype = narrowed if array.dtype.itemsize == 8 else array.dtype
        operand = tensor_type(array.shape, dtype, scale, zero_point, axis=axis, name=name)
        copy = convert_values(array, DTYPES.get(operand.type, array.dtype), name or "the constant")
        return self.tensor(operand._replace(value=copy))

    def tensor(self, operand: Operand) -> Tensor:
        """Add any operand, as `add_operand` does, for use with `ops`."""
        return Tensor(self._identity, self.add_operand(operand), operand)

    def gelu(self, x: Tensor, *, approximate: bool = False) -> Tensor:
        """The Gaussian error linear unit of a float tensor, or with `approximate` its tanh form."""
        return x * self.ops.logistic(formulas.gelu_logit(x, approximate))

    def layer_norm(
        self,
        x: Tensor,
        gamma: Tensor | ArrayLike | None = None,
        beta: Tensor | ArrayLike | None = None,
        *,
        axes: int | Sequence[int] = -1,
        epsilon: float = 1e-5,
    ) -> Tensor:
        """A float tensor with mean 0 and variance 1 along `axes`, times `gamma`, plus `beta`."""
        mean = partial(self.ops.mean, axes=np.atleast_1d(axes), keep_dims=1)
        y: Tensor = formulas.standardized(x, mean, self.ops.rsqrt, epsilon)
        y = y if gamma is None else y * gamma
        return y if beta is None else y + beta

    def listing(self) -> str:
        """What has been built so far, as text with a line for each operation."""
        return self.spec.listing(self.runtime.table)

    def index_of(self, tensor: SupportsIndex) -> int:
        """The index of an operand of this model."""
        if isinstance(tensor, Tensor) and tensor.owner is not self._identity:
            raise InputError(f"{tensor} belongs to another model")
        return tensor.__index__()

    def finish(self, *outputs: SupportsIndex | Sequence[SupportsIndex]) -> None:
        """End the model. Its inputs are those made by `input`, and its outputs those given here.

        With no arguments, they are whatever `identify_inputs_and_outputs` said.
        """
        if outputs:
            listed = [one for many in outputs for one in (many if isinstance(many, Sequence) else [many])]
            self.identify_inputs_and_outputs(self._inputs, map(self.index_of, listed))
        self._finish()

    def supported_operations(self, devices: Devices | None = None) -> list[bool]:
        """For each operation, whether any of `devices` can compute it. The default is every device."""
        call = self._calls.Model_getSupportedOperationsForDevices
        chosen = self.runtime.find_devices(self.runtime.devices if devices is None else devices)
        flags = self._calls.ffi.new("bool[]", len(self._spec.operations))
        if code := call(self.ptr, [device.ptr for device in chosen], len(chosen), flags):
            raise self._calls.api.error("Model_getSupportedOperationsForDevices", code)
        return list(flags)

    def compilation(self, devices: Devices | None = None) -> Compilation:
        """An unfinished compilation, to set up call by call."""
        if devices is None and not self._calls.has("Compilation_create"):  # a vendor's support library
            devices = self.runtime.devices
        chosen = None if devices is None else self.runtime.find_devices(devices)
        return Compilation(self.runtime, self._create_compilation(chosen), self.ptr, self._spec, chosen or ())

    def _create_compilation(self, devices: list[Device] | None) -> Any:
        ctype = f"{self._calls.api.prefix}Compilation*"
        if devices is None:
            return self._calls.get(ctype, "Compilation_create", self.ptr)
        pointers = [device.ptr for device in devices]
        return self._calls.get(ctype, "Compilation_createForDevices", self.ptr, pointers, len(pointers))

    def compile(
        self,
        devices: Devices | None = None,
        *,
        preference: int | str | None = None,
        priority: int | str | None = None,
        timeout_ns: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_token: bytes | None = None,
    ) -> Compilation:
        """Compile for `devices`, given as objects or names. By default the runtime chooses among them all.

        With `cache_dir` the driver may keep its work there, under a key made from the model, its weights,
        these options and the devices. A `cache_token` of 32 bytes replaces that key.
        """
        chosen = None if devices is None else self.runtime.find_devices(devices)
        return self._library.batch(
            lambda: self._compile(
                self.compilation(chosen), preference, priority, timeout_ns, cache_dir, cache_token
            )
        )

    def _compile(
        self,
        compilation: Compilation,
        preference: int | str | None,
        priority: int | str | None,
        timeout_ns: int | None,
        cache_dir: str | os.PathLike[str] | None,
        cache_token: bytes | None,
        *other_options: Any,
    ) -> Compilation:
        try:
            if preference is not None:
                compilation.set_preference(preference)
            if priority is not None:
                compilation.set_priority(priority)
            if timeout_ns:
                compilation.set_timeout(timeout_ns)
            if cache_dir is not None:
                if cache_token is None:
                    cache_token = self._cache_key(compilation.devices, preference, priority, other_options)
                with contextlib.suppress(OSError):  # drivers compile without a cache that they can't use
                    os.makedirs(cache_dir, exist_ok=True)
                compilation.set_caching(cache_dir, cache_token)
            self._finish_compilation(compilation)
        except BaseException:
            compilation.close()
            raise
        return compilation

    def _finish_compilation(self, compilation: Compilation) -> None:
        try:
            compilation.finish()
        except BadDataError as error:
            if not error.explanation:
                with contextlib.suppress(Error):
                    supported = self.supported_operations(compilation.devices or None)
                    error.explanation = explain_unsupported(self.runtime, self._spec, supported)
            raise

    def _cache_key(self, devices: list[Device], *options: Any) -> bytes:
        import hashlib

        from .spec_io import digest

        if not self._spec_is_complete:
            raise InputError("this model has parts that can't be hashed, so cache_dir needs a cache_token")
        drivers = [(device.name, device.version) for device in devices or self.runtime.devices]
        return hashlib.sha256(
            digest(self._spec) + repr((self.runtime.version, drivers, options)).encode()
        ).digest()
