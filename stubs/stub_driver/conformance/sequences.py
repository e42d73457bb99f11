"""Call sequences: a model is built and run, with extra calls on the way that must do no harm."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from nnapi_py import Compilation, DriverError, Model
from nnapi_py.codes import OperandCode
from nnapi_py.execution import Execution
from nnapi_py.spec import Array, Operand

from .buffers import Buffers, Layout
from .case import Broken, Case
from .target import Subject


class When(enum.Enum):
    """The points in a sequence at which an extra call is made."""

    MODEL_OPEN = enum.auto()
    MODEL_FINISHED = enum.auto()
    COMPILATION_OPEN = enum.auto()
    COMPILATION_FINISHED = enum.auto()
    EXECUTION_OPEN = enum.auto()
    EXECUTION_DONE = enum.auto()


class Walk:
    """One sequence, and the objects that it has made so far."""

    model: Model
    compilation: Compilation
    execution: Execution

    def __init__(self, subject: Subject, case: Case, expected: Sequence[Array]) -> None:
        self.subject, self.case, self.spec, self._expected = subject, case, case.spec, expected
        self.buffers = self.new_buffers()

    def new_buffers(self) -> Buffers:
        """Buffers that hold the case's inputs."""
        return Buffers(self.subject.runtime, Layout.of(self.case.inputs, self._expected)).write(
            self.case.inputs
        )

    def run(self) -> list[Array]:
        """Make every call, and return the outputs."""
        with self.subject.runtime.model() as self.model:
            self._build()
            with self.model.compilation(self.subject.device) as self.compilation:
                self._reach(When.COMPILATION_OPEN)
                self.compilation.finish()
                self._reach(When.COMPILATION_FINISHED)
                with self.compilation.execution() as self.execution:
                    self._reach(When.EXECUTION_OPEN)
                    self.buffers.lend(self.execution).compute()
                    self._reach(When.EXECUTION_DONE)
        contents = self.buffers.read()
        if self.subject.runtime.remote:
            self.subject.runtime.remote.flush()
        contents.check_guards()
        return contents.results()

    def _build(self) -> None:
        for operand in self.spec.operands:
            self.model.add_operand(operand)
        for operation in self.spec.operations:
            self.model.add_operation(*operation)
        self._reach(When.MODEL_OPEN)
        self.model.identify_inputs_and_outputs(self.spec.inputs, self.spec.outputs)
        if self.spec.relaxed:
            self.model.relax()
        self.model.finish()
        self._reach(When.MODEL_FINISHED)

    def _reach(self, when: When) -> None:
        runtime = self.subject.runtime
        for name in self.case.calls:
            call = EXTRA_CALLS[name]
            if call.when is when and (not call.needs or runtime.has(call.needs)):
                self._make(name, call)

    def _make(self, name: str, call: ExtraCall) -> None:
        """Neuron documents no result codes, so there any refusal will do."""
        try:
            with self.subject.runtime.library.unbatched() if call.result else nullcontext():
                call.make(self)
        except DriverError as error:
            result = error.result.name if error.result else error.code
            if result != call.result and (self.subject.runtime.backend == "nnapi" or not call.result):
                wanted = call.result or "NO_ERROR"
                raise Broken("calls", f"{name!r} gave {result}, not {wanted}", error.call) from None
        else:
            if call.result:
                raise Broken("calls", f"{name!r} succeeded; it must give {call.result}")


class ExtraCall(NamedTuple):
    """`result` is the error that Android gives, if any. `needs` is a function that may be absent.

    `in_c` makes the same call in a reproducer, from the variables of `walk.c`, and gives its result code.
    """

    when: When
    make: Callable[[Walk], Any]
    in_c: str
    result: str = ""
    needs: str = ""


def _compute_without_buffers(walk: Walk) -> None:
    with walk.compilation.execution() as execution:
        execution.compute()


def _set_long_input(walk: Walk) -> None:
    walk.execution.set_input(0, np.zeros(walk.case.inputs[0].nbytes + 1, np.uint8))


def _run_another(walk: Walk) -> None:
    with walk.new_buffers().lend(walk.compilation.execution()) as execution:
        execution.compute()


#: Only NNAPI has it. Neuron's executions can be changed and repeated.
_ONE_SHOT = "Execution_startCompute"
_STATE, _DATA = "BAD_STATE", "BAD_DATA"

EXTRA_CALLS: dict[str, ExtraCall] = {
    "set the value of a missing operand": ExtraCall(
        When.MODEL_OPEN,
        lambda walk: walk.model.set_operand_value(len(walk.spec.operands), bytes(4)),
        "nn->Model_setOperandValue(model, (int32_t)tables->operand_count, &(int32_t){0}, 4)",
        _DATA,
    ),
    "add an operand of no known type": ExtraCall(
        When.MODEL_OPEN,
        lambda walk: walk.model.add_operand(Operand(5000)),
        "nn->Model_addOperand(model, &(nn_type){.code = 5000})",
        _DATA,
    ),
    "compile an unfinished model": ExtraCall(
        When.MODEL_OPEN,
        lambda walk: walk.subject.compile(walk.model),
        "compile_another(nn, model, true)",
        _STATE,
    ),
    "add an operand to a finished model": ExtraCall(
        When.MODEL_FINISHED,
        lambda walk: walk.model.add_operand(Operand(OperandCode.INT32)),
        "nn->Model_addOperand(model, &(nn_type){.code = NN_INT32})",
        _STATE,
    ),
    "add an operation to a finished model": ExtraCall(
        When.MODEL_FINISHED,
        lambda walk: walk.model.add_operation(*walk.spec.operations[0]),
        "nn_add_operation(nn, model, tables->operations)",
        _STATE,
    ),
    "finish a model twice": ExtraCall(
        When.MODEL_FINISHED, lambda walk: walk.model.finish(), "nn->Model_finish(model)", _STATE
    ),
    "drop an unfinished compilation": ExtraCall(
        When.MODEL_FINISHED,
        lambda walk: walk.model.compilation(walk.subject.device).close(),
        "compile_another(nn, model, false)",
    ),
    "set an unknown preference": ExtraCall(
        When.COMPILATION_OPEN,
        lambda walk: walk.compilation.set_preference(1000),
        "nn->Compilation_setPreference(compilation, 1000)",
        _DATA,
    ),
    "prefer low power": ExtraCall(
        When.COMPILATION_OPEN,
        lambda walk: walk.compilation.set_preference("low_power"),
        "nn->Compilation_setPreference(compilation, 0)",
    ),
    "set a high priority": ExtraCall(
        When.COMPILATION_OPEN,
        lambda walk: walk.compilation.set_priority("high"),
        "nn->Compilation_setPriority(compilation, 110)",
        needs="Compilation_setPriority",
    ),
    "execute an unfinished compilation": ExtraCall(
        When.COMPILATION_OPEN,
        lambda walk: walk.compilation.execution(),
        "nn->Execution_create(compilation, &(void *){NULL})",
        _STATE,
    ),
    "finish a compilation twice": ExtraCall(
        When.COMPILATION_FINISHED,
        lambda walk: walk.compilation.finish(),
        "nn->Compilation_finish(compilation)",
        _STATE,
    ),
    "change a finished compilation": ExtraCall(
        When.COMPILATION_FINISHED,
        lambda walk: walk.compilation.set_preference("low_power"),
        "nn->Compilation_setPreference(compilation, 0)",
        _STATE,
    ),
    "drop a second compilation": ExtraCall(
        When.COMPILATION_FINISHED,
        lambda walk: walk.subject.compile(walk.model).close(),
        "compile_another(nn, model, true)",
    ),
    "compute without buffers": ExtraCall(
        When.COMPILATION_FINISHED, _compute_without_buffers, "run_another(nn, compilation, NULL)", _DATA
    ),
    "set a missing input": ExtraCall(
        When.EXECUTION_OPEN,
        lambda walk: walk.execution.set_input(len(walk.spec.inputs), bytes(4)),
        "nn->Execution_setInput(run.execution, (int32_t)tables->inputs.count, NULL, &(int32_t){0}, 4)",
        _DATA,
    ),
    "set an input of the wrong length": ExtraCall(
        When.EXECUTION_OPEN,
        _set_long_input,
        "nn->Execution_setInput(run.execution, 0, NULL, address(&lent, 0), data->inputs->length + 1)",
        _DATA,
        _ONE_SHOT,
    ),
    "ask for a shape before computing": ExtraCall(
        When.EXECUTION_OPEN,
        lambda walk: walk.execution.output_shape(0),
        "nn->Execution_getOutputOperandRank(run.execution, 0, &(uint32_t){0})",
        _STATE,
        "Execution_getOutputOperandRank",
    ),
    "run another execution meanwhile": ExtraCall(
        When.EXECUTION_OPEN, _run_another, "run_another(nn, compilation, &lent)"
    ),
    "compute twice": ExtraCall(
        When.EXECUTION_DONE,
        lambda walk: walk.execution.compute(),
        "nn_compute(nn, run.execution)",
        _STATE,
        _ONE_SHOT,
    ),
    "set an input after computing": ExtraCall(
        When.EXECUTION_DONE,
        lambda walk: walk.execution.set_input(0, walk.buffers.inputs[0]),
        "nn->Execution_setInput(run.execution, 0, NULL, address(&lent, 0), data->inputs->length)",
        _STATE,
        _ONE_SHOT,
    ),
}
