"""`NnapiDelegate` and `NeuronDelegate`."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from ..framework import Context, DelegateClosedError, LiveTensor, SimpleDelegate
from ..graph import ModelError, ModelFile
from ..graph.model_file import Source
from ..mapping.registry import Mappings
from .compiler import Compiler
from .driver import Driver
from .executable import Executable
from .kernel import Kernel, buffer_of
from .options import NeuronOptions, NnapiOptions
from .plan import Plan
from .planner import Planner, Shapes
from .report import Report

if TYPE_CHECKING:
    from nnapi_py import Memory

    from ..framework.weights import Weights
    from .settings import SettingsSource


@cache
def _builtin_mappings() -> Mappings:
    return Mappings()


class DriverDelegate(SimpleDelegate):
    """What the two delegates share. One delegate can serve any number of interpreters and sessions."""

    def __init__(self, driver: Driver) -> None:
        options = driver.options
        super().__init__(
            max_delegated_partitions=options.max_delegated_partitions,
            min_nodes_per_partition=options.min_nodes_per_partition,
        )
        self.options, self.runtime = options, driver.runtime
        self.mappings = _builtin_mappings() if options.mappings is None else options.mappings
        #: Where each node of the latest model runs, or why it stays on the CPU.
        self.report = Report(driver.backend, driver.name, driver.device_names, driver.target.level)
        self._executables: weakref.WeakSet[Executable] = weakref.WeakSet()
        self._driver = driver

    def __setattr__(self, name: str, value: Any) -> None:
        if "_driver" in vars(self) and name in {"options", "runtime", "settings", *vars(self.options)}:
            raise AttributeError(
                f"a delegate's {name} can't change; replace(...) makes one with other options"
            )
        super().__setattr__(name, value)

    @property
    def last_result(self) -> int:
        """The result code of the driver's latest failed call, or 0 if none has failed."""
        return self._driver.last_result

    def replace(self, **options: Any) -> DriverDelegate:
        """A new delegate with some options changed. It has the same runtime, unless they name another."""
        kept = dict(vars(self.options))
        if self.runtime is not None and "remote" not in options:
            kept["driver"] = self.runtime
        kind: Any = type(self)
        return kind(**kept | options)

    def plan(self, model: Source | ModelFile, shapes: Shapes | None = None) -> Plan:
        """Partition and compile a model as an interpreter would have it, without running it.

        It needs no TFLite runtime. `shapes` overrides input shapes, by subgraph and tensor.
        """
        planner = self._planner(model if isinstance(model, ModelFile) else ModelFile(model))
        plan = planner.plan(planner.entries, shapes or {})
        planner.compiler.close()
        self.report = plan.report
        return plan

    def select_nodes(self, context: Context) -> Iterable[int]:
        if Executable not in context.shared:
            context.shared[Executable] = self._executable(self._file_of(context) or context)
        executable: Executable = context.shared[Executable]
        # TFLite asks again after a resize, if its default delegate is in use. The first answer stands.
        if context.index in executable.planner.entries:
            executable.load([context.index], {}, context)
        return executable.claimed(context.index)

    def create_kernel(self) -> Kernel:
        return Kernel()

    def copy_from_buffer_handle(self, memory: Any, tensor: LiveTensor) -> None:
        super().copy_from_buffer_handle(buffer_of(memory), tensor)

    def copy_to_buffer_handle(self, memory: Any, tensor: LiveTensor) -> None:
        super().copy_to_buffer_handle(buffer_of(memory), tensor)

    def close(self) -> None:
        """Free the driver's objects. The interpreters and sessions that use the delegate then raise."""
        super().close()
        for executable in list(self._executables):
            executable.close()

    def _planner(self, model: ModelFile | Context) -> Planner:
        if self.closed:
            raise DelegateClosedError(f"the delegate {self.name} was used after close()")
        if isinstance(model, Context):
            compiler = Compiler(self._driver, partial(_shared_weights, self._driver, model.weights()))
            return Planner(compiler, self.mappings, model.subgraphs(), None)
        if self.options.made_for is not None:
            self.options.made_for.check_model(model.data)
        compiler = Compiler(self._driver, partial(_shared_weights, self._driver, model))
        signatures = [signature.subgraph for signature in model.graph.signatures.values()]
        return Planner(compiler, self.mappings, model.graph.subgraphs, signatures)

    def _executable(self, model: ModelFile | Context) -> Executable:
        """A model on this delegate's driver, with nothing planned yet."""
        executable = Executable(self._planner(model), self.name)
        self._executables.add(executable)
        self.report = executable.report
        return executable

    def _file_of(self, context: Context) -> ModelFile | None:
        """The model itself, where it is named or has subgraphs, whose ends an interpreter hides."""
        file, live = None, context.subgraphs()
        if self.options.model is not None or self.options.made_for is not None:
            file = context.model_file()
        elif live[1:]:
            with suppress(ModelError):  # TFLite loads some models that our reader finds unsound
                file = context.model_file()
        return file


def _shared_weights(driver: Driver, weights: ModelFile | Weights) -> list[Memory]:
    """The model's bytes as driver memory, which spares Android a copy of each weight."""
    runtime = driver.running()
    if weights.fd is None or runtime.backend != "nnapi" or runtime.remote is not None:
        return []
    return [runtime.memory_from_fd(weights.fd, mapping=weights.data)]


def _with_settings(settings: SettingsSource | None, backend: str, keywords: dict[str, Any]) -> dict[str, Any]:
    if settings is None:
        return keywords
    from .settings import read_settings

    stored, made_for = read_settings(settings, backend)
    return {"made_for": made_for} | stored | keywords


class NnapiDelegate(DriverDelegate):
    """Runs as much of a TFLite model as it can on NNAPI's accelerators. The keywords are `NnapiOptions`.

    `settings` is a JSON file such as `nnapi tune` writes, or its parsed content. Keywords override it.
    """

    def __init__(self, *, settings: SettingsSource | None = None, **options: Any) -> None:
        from .nnapi_driver import NnapiDriver

        super().__init__(NnapiDriver(NnapiOptions(**_with_settings(settings, "nnapi", options))))


class NeuronDelegate(DriverDelegate):
    """Runs as much of a TFLite model as it can on MediaTek's Neuron. The keywords are `NeuronOptions`.

    `settings` is a JSON file with `mtk_neuron_settings`, or its parsed content. Keywords override it.
    """

    def __init__(self, *, settings: SettingsSource | None = None, **options: Any) -> None:
        from .neuron_driver import NeuronDriver

        super().__init__(NeuronDriver(NeuronOptions(**_with_settings(settings, "neuron", options))))
