"""`NnapiDelegate` and `NeuronDelegate`."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from nnapi_py.spec import Shape

from ..framework import Context, DelegateClosedError, LiveTensor, SimpleDelegate
from ..graph import ModelError, ModelFile
from ..graph.collector import collecting_rarely
from ..graph.model_file import Source
from ..mapping.registry import Mappings
from .deployment import Deployment
from .driver import Driver
from .kernel import Kernel, buffer_of
from .options import NeuronOptions, NnapiOptions
from .report import Report

_REASONS_SHOWN = 10

_PREPARED: ContextVar[Deployment | None] = ContextVar("prepared", default=None)


class DelegationError(RuntimeError):
    """Nodes stay on the CPU where that is not allowed, or not possible."""


class NothingDelegatedWarning(UserWarning):
    """The delegate took no node of a model."""


@cache
def _builtin_mappings() -> Mappings:
    return Mappings()


def list_reasons(report: Report) -> str:
    """The refusals of every subgraph as indented lines, with repeats grouped."""
    lines = [
        f"subgraph {subgraph.index}: {line}" if subgraph.index else line
        for subgraph in report.subgraphs
        for line in subgraph.reasons()
    ]
    if len(lines) > _REASONS_SHOWN:
        lines[_REASONS_SHOWN:] = [f"and {len(lines) - _REASONS_SHOWN} more; see the delegate's report"]
    return "".join(f"\n  {line}" for line in lines)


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
        self._driver = driver
        self._deployments: weakref.WeakSet[Deployment] = weakref.WeakSet()

    @property
    def last_result(self) -> int:
        """The result code of the driver's latest failed call, or 0 if none has failed."""
        return self._driver.last_result

    def replace(self, **options: Any) -> DriverDelegate:
        """A new delegate on the same runtime, with some options changed."""
        kept = vars(self.options) | {"driver": self.runtime or self.options.driver}
        kind: Any = type(self)
        return kind(**kept | options)

    @collecting_rarely()
    def plan(
        self, model: Source | ModelFile, shapes: Mapping[int, Mapping[int, Shape]] | None = None
    ) -> Deployment:
        """Partition and compile a model as an interpreter would have it, without running it.

        It needs no TFLite runtime. `shapes` overrides input shapes, by subgraph and tensor.
        """
        deployment = self.deploy(model, shapes)
        for index in range(len(deployment.subgraphs)):
            if deployment.runs(index):
                deployment.compile(deployment.select(index))
        return deployment

    def deploy(
        self, model: Source | ModelFile, shapes: Mapping[int, Mapping[int, Shape]] | None = None
    ) -> Deployment:
        """A model on this delegate's driver, with nothing planned yet."""
        file = model if isinstance(model, ModelFile) else ModelFile(model)
        subgraphs = file.graph.subgraphs
        return self._track(Deployment(self._driver, self.mappings, subgraphs, file, file, shapes or {}))

    @contextmanager
    def using(self, deployment: Deployment) -> Iterator[None]:
        """Have the interpreter made in this block plan into `deployment`, which is of the same model."""
        token = _PREPARED.set(deployment)
        try:
            yield
        finally:
            _PREPARED.reset(token)

    def select_nodes(self, context: Context) -> Iterable[int]:
        if Deployment not in context.shared:
            self._driver.running()
            context.shared[Deployment] = _PREPARED.get() or self._deploy_live(context)
        deployment: Deployment = context.shared[Deployment]
        index = context.index
        # TFLite asks again after a resize, if its default delegate is in use. The first answer stands.
        if index not in deployment.units and deployment.runs(index):
            deployment.compile(deployment.select(index, context), context)
            self.judge(deployment.report, index)
        return [node for nodes in deployment.units.get(index, ()) for node in nodes]

    def judge(self, report: Report, index: int) -> None:
        """After a subgraph is planned, raise or warn if too little of it is delegated."""
        subgraph = next(subgraph for subgraph in report.subgraphs if subgraph.index == index)
        if subgraph.refused and self.options.require_full_delegation:
            raise DelegationError(
                f"full delegation is required, but nodes stay on the CPU:{list_reasons(report)}"
            )
        if subgraph.refused and not subgraph.delegated and index == 0:
            message = (
                f"{self.name} took no node, so the model runs on TFLite's CPU kernels:{list_reasons(report)}"
            )
            warnings.warn(message, NothingDelegatedWarning, stacklevel=2)

    def create_kernel(self) -> Kernel:
        return Kernel()

    def copy_from_buffer_handle(self, memory: Any, tensor: LiveTensor) -> None:
        super().copy_from_buffer_handle(buffer_of(memory), tensor)

    def copy_to_buffer_handle(self, memory: Any, tensor: LiveTensor) -> None:
        super().copy_to_buffer_handle(buffer_of(memory), tensor)

    def close(self) -> None:
        """Free the driver's objects. The interpreters and sessions that use the delegate then raise."""
        super().close()
        for deployment in list(self._deployments):
            deployment.close()

    def _deploy_live(self, context: Context) -> Deployment:
        live = context.subgraphs()
        file = self._file_of(context)
        if file is None:
            return self._track(Deployment(self._driver, self.mappings, live, None, context.weights(), {}))
        if [len(s.nodes) for s in live] != [len(s.nodes) for s in file.graph.subgraphs]:
            raise ValueError("the delegate's model is not the one that the interpreter has loaded")
        return self.deploy(file)

    def _file_of(self, context: Context) -> ModelFile | None:
        """The model itself, where it is named or has subgraphs, whose ends an interpreter hides."""
        if self.options.model is not None:
            return ModelFile(context.model_source or self.options.model)
        if context.model_source and context.subgraphs()[1:]:
            with suppress(ModelError):  # TFLite loads some models that our reader finds unsound
                return ModelFile(context.model_source)
        return None

    def _track(self, deployment: Deployment) -> Deployment:
        if self.closed:
            raise DelegateClosedError(f"the delegate {self.name} was used after close()")
        self._deployments.add(deployment)
        self.report = deployment.report
        return deployment


class NnapiDelegate(DriverDelegate):
    """Runs as much of a TFLite model as it can on NNAPI's accelerators. The keywords are `NnapiOptions`."""

    def __init__(self, **options: Any) -> None:
        from .nnapi_driver import NnapiDriver

        super().__init__(NnapiDriver(NnapiOptions(**options)))


class NeuronDelegate(DriverDelegate):
    """Runs as much of a TFLite model as it can on MediaTek's Neuron. The keywords are `NeuronOptions`.

    `settings` is a JSON file with `mtk_neuron_settings`, or its parsed content. Keywords override it.
    """

    def __init__(
        self, *, settings: str | os.PathLike[str] | Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        from .neuron_driver import NeuronDriver
        from .neuron_settings import read_settings

        stored = {} if settings is None else read_settings(settings)
        super().__init__(NeuronDriver(NeuronOptions(**stored | options)))
