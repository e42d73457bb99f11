"""What runs a session's signatures: the model on its driver, and an interpreter if one is needed."""

from __future__ import annotations

from collections.abc import Callable

from nnapi_py.spec import Array

from ..framework import Partition
from ..graph import ModelFile
from ..mapping.fragment import Slot
from .executable import Executable
from .interpreter import SessionInterpreter, kernel_sets


class Host:
    """Runs each signature on the driver alone if it is delegated whole, and otherwise in the interpreter."""

    def __init__(self, file: ModelFile, executable: Executable, name: str) -> None:
        self.file, self.executable, self._name = file, executable, name
        self._interpreter: SessionInterpreter | None = None
        self._kernel_sets: list[str] = []

    def plan_all(self) -> None:
        """Plan the signatures that have not been used. They are still compiled only when they are."""
        self.executable.check_open()
        self.executable.load(sorted(self.executable.planner.entries), {}, compile=False)

    def prepare(self, index: int, arrays: dict[Slot, Array]) -> Callable[[], object]:
        """What computes a subgraph's outputs in `arrays` from its inputs there."""
        executable = self.executable
        executable.check_open()
        first = executable.plans[index]
        if first.refusals:
            return self._interpreted(index, arrays)
        for whole in first.partitions:
            region = executable.region(index, Partition(whole.nodes, whole.inputs, whole.outputs))
            plan = executable.plan(
                region, lambda i: arrays[i].shape if i in arrays else first.subgraph.tensors[i].shape
            )
            return executable.bind(region, plan, arrays).invoke
        return lambda: None  # a subgraph with no nodes

    def reset(self) -> None:
        """Give the resource variables, and any other state that TFLite keeps, their first values."""
        executable = self.executable
        executable.check_open()
        if executable.state:
            executable.reset_variables()
        subgraphs = executable.planner.subgraphs
        inner = (subgraphs[index] for index in executable.plans.keys() - executable.planner.entries)
        if executable.planner.variables.reason or any(t.variable for s in inner for t in s.tensors):
            self._interpreter = None  # TFLite has no way to reset the state that it keeps itself
            executable.epoch += 1

    def close(self) -> None:
        self.executable.close()
        self._interpreter = None

    def _interpreted(self, index: int, arrays: dict[Slot, Array]) -> Callable[[], object]:
        if self._interpreter is None:
            self.plan_all()
            self._kernel_sets = self._kernel_sets or kernel_sets(self.executable)
            self._interpreter = SessionInterpreter(
                self.file, self.executable, self._name, self._kernel_sets[0]
            )
        try:
            return self._interpreter.prepare(index, arrays)
        except RuntimeError:
            if len(self._kernel_sets) == 1:
                raise
        # All state is outside this interpreter, so one with other kernels can take over.
        other = SessionInterpreter(self.file, self.executable, self._name, self._kernel_sets[1])
        invoke = other.prepare(index, arrays)
        self._interpreter, self._kernel_sets = other, self._kernel_sets[1:]
        self.executable.epoch += 1
        return invoke
