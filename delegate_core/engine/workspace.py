"""A session's arrays, and how they get computed: on the driver alone, or in an interpreter.

The arrays are the session's own either way. So what the driver takes can't change which stay valid.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nnapi_py import DriverError, Error, InputError
from nnapi_py.spec import Array, Shape

from ..graph import Subgraph, Tensor
from ..graph.node_checks import check_cpu_nodes
from ..mapping.fragment import Slot
from ..rewrites import resolve
from ..rewrites.rules import ShapeRule
from .errors import DelegationError
from .host import Host
from .inputs import dtype_of

_SHAPES_KEPT = 64


class Workspace:
    """The arrays of one subgraph's inputs, outputs and recurrent state."""

    def __init__(self, host: Host, index: int, shapes: Mapping[int, Shape]) -> None:
        self._host, self._executable, self.index = host, host.executable, index
        self._executable.load([index], {index: shapes})
        subgraph = self._subgraph = host.file.graph.subgraphs[index]
        state = [i for i, tensor in enumerate(subgraph.tensors) if tensor.variable]
        self._own = dict.fromkeys([*subgraph.inputs, *subgraph.outputs, *state])
        self.arrays: dict[Slot, Array] = {}
        #: For each output that feeds an input, and for that input: the latest value, then the spare array.
        self.loops: dict[int, list[Array]] = {}
        self._known: dict[tuple[Shape, ...], dict[int, Tensor]] = {}
        self.release()
        planned = self._executable.plans[index].subgraph.tensors
        self._known[tuple(planned[i].shape for i in subgraph.inputs)] = {i: planned[i] for i in self._own}
        self.resize({i: planned[i].shape for i in subgraph.inputs} | {**shapes})

    def array(self, index: int) -> Array:
        """The array that holds a tensor now."""
        return self.loops[index][0] if index in self.loops else self.arrays[index]

    def invoke(self) -> None:
        """Compute the outputs from the inputs."""
        try:
            if self._epoch != self._executable.epoch:
                self._use(self.arrays)
            self._invoke()
        except DriverError as error:
            self._executable.driver.failed(error)
            raise

    def resize(self, shapes: Mapping[int, Shape]) -> None:
        """Give inputs new shapes, and replace each array whose shape changes. On failure nothing changes."""
        inputs = {i: shapes[i] if i in shapes else self.arrays[i].shape for i in self._subgraph.inputs}
        arrays: dict[Slot, Array] = {}
        for i, tensor in self._tensors(inputs).items():
            is_kept = i in self.arrays and (tensor.dynamic or tensor.shape == self.arrays[i].shape)
            if i in self.loops and not is_kept:
                raise InputError(f"{tensor.name!r} is fed back, so it can't change its shape")
            arrays[i] = self.arrays[i] if is_kept else self.new_array(tensor)
        try:
            self._use(arrays)
        except (RuntimeError, ValueError) as error:
            self._epoch = -1  # an interpreter must be allocated for the old shapes again
            if not self.arrays or isinstance(error, DelegationError | Error):
                raise
            doubts = resolve(self._subgraph, inputs, None, *self._model()).reasons
            sizes = ", ".join(str(list(shape)) for shape in inputs.values())
            causes = "; ".join([*[*doubts.values()][:1], str(error)])
            raise InputError(f"the model can't take inputs of {sizes}: {causes}") from None

    def feed(self, output: int, input: int, loop: list[Array]) -> None:
        """From now on, `loop` holds both tensors."""
        self.loops |= {input: loop, output: loop}
        self._epoch = -1

    def new_array(self, tensor: Tensor) -> Array:
        """An array for a tensor, in the driver's memory if the driver will work on it."""
        dtype = dtype_of(tensor)
        if dtype.hasobject:
            return np.full(tensor.shape, b"", dtype)
        is_direct = not self._executable.plans[self.index].refusals
        array = (self._executable.arena.buffer if is_direct else np.zeros)(tensor.shape, dtype)
        if tensor.data is not None and tensor.data.shape == array.shape:
            array[...] = tensor.data
        elif tensor.variable:
            array[...] = cleared_value(tensor)
        return array

    def clear_state(self) -> None:
        """Clear the recurrent state, and all that is fed back."""
        for i in self._own:
            tensor = self._subgraph.tensors[i]
            if tensor.variable or i in self.loops:
                self.array(i)[...] = cleared_value(tensor) if tensor.variable else tensor.zero_point

    def release(self) -> None:
        """Let go of what computes. It is made again if it is needed."""
        self._invoke: Callable[[], object] = tuple
        self._epoch = -1

    def _model(self) -> tuple[Sequence[Subgraph], Mapping[str, ShapeRule]]:
        planner = self._executable.planner
        return planner.subgraphs, planner.mappings.shape_rules

    def _tensors(self, inputs: Mapping[int, Shape]) -> dict[int, Tensor]:
        """The tensors that have arrays here, as they are for these input shapes."""
        self._executable.check_open()
        key = tuple(inputs[i] for i in self._subgraph.inputs)
        if key not in self._known:
            if len(self._known) > _SHAPES_KEPT:
                self._known.clear()
            tensors = resolve(self._subgraph, inputs, None, *self._model()).tensors
            on_cpu = self._executable.plans[self.index].refusals
            check_cpu_nodes(self._subgraph._replace(tensors=tuple(tensors)), on_cpu)
            self._known[key] = {i: tensors[i] for i in self._own}
        return self._known[key]

    def _use(self, arrays: Mapping[Slot, Array]) -> None:
        own: dict[Slot, Array] = {i: arrays[i] for i in self._own}
        invoke = self._feeding(own) if self.loops else self._host.prepare(self.index, own)
        self.arrays, self._invoke, self._epoch = own, invoke, self._executable.epoch

    def _feeding(self, arrays: dict[Slot, Array]) -> Callable[[], None]:
        """A driver can't write where it reads, so each loop's two arrays swap their roles after each run."""
        host, index, loops, inputs = self._host, self.index, self.loops, set(self._subgraph.inputs)
        programs: dict[tuple[int, ...], tuple[dict[Slot, Array], Callable[[], object]]] = {}

        def program() -> tuple[dict[Slot, Array], Callable[[], object]]:
            turn = tuple(id(loop[0]) for loop in loops.values())
            if turn not in programs:
                bound = arrays | {i: loop[i not in inputs] for i, loop in loops.items()}
                programs[turn] = bound, host.prepare(index, bound)
            return programs[turn]

        def invoke() -> None:
            bound, run = program()
            run()
            arrays.update((i, bound[i]) for i in arrays if i not in loops)
            for i in loops.keys() & inputs:
                loops[i].reverse()

        program()
        return invoke


def cleared_value(variable: Tensor) -> int:
    """What TFLite fills a variable tensor with."""
    return variable.zero_point if variable.dtype == "int8" else 0
