"""Resource variables. The delegate keeps their values, and passes them in and out of the model."""

from __future__ import annotations

from ...graph.model import Tensor
from ..builder import Builder
from ..fragment import Variable
from ..refusal import Kind, Unsupported
from ..registry import Mappings

mappings = Mappings(builtin=False)


def _variable(b: Builder, handle: int) -> tuple[Variable, Tensor]:
    state = b.mapper.state
    if handle not in state.handles:
        raise Unsupported(Kind.NEEDED_ON_CPU, f"TFLite keeps this variable, because {state.reason}")
    return state.handles[handle]


@mappings.maps("VAR_HANDLE", ignores=("container", "shared_name"))
def var_handle(b: Builder) -> Tensor:
    _variable(b, b.node.outputs[0])
    return b.output


@mappings.maps("READ_VARIABLE", integers=True)
def read_variable(b: Builder, handle: Tensor) -> Tensor:
    variable, value = _variable(b, b.node.inputs[0])
    b.reads.append((variable, value))
    return value


@mappings.maps("ASSIGN_VARIABLE", integers=True)
def assign_variable(b: Builder, handle: Tensor, x: Tensor) -> None:
    variable, value = _variable(b, b.node.inputs[0])
    if x.shape != value.shape:
        raise Unsupported(
            Kind.UNSUPPORTED_OPERAND_SIZE,
            f"variable {variable.name!r} changes shape from {list(value.shape)} to {list(x.shape)}",
        )
    b.write(variable, value, x)


@mappings.maps("CALL_ONCE")
def call_once(b: Builder, *, init_subgraph_index: int) -> None:
    if init_subgraph_index not in b.mapper.state.initialisers:
        raise Unsupported(Kind.NEEDED_ON_CPU, "it initialises state that TFLite keeps")
