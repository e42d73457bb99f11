"""A call that is made too early, too late or with the wrong objects says so."""

import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

import nnapi_py
import stub_driver
from nnapi_py.causes import usual_cause
from support.bindings import X, add_model
from support.shared import shared

#: Failures that depend on the model or its buffers, which the operation table explains.
FROM_THE_TABLE = (
    "Model_addOper",
    "Model_setOperand",
    "Model_finish",
    "Compilation_finish",
    "Execution_setInput",
    "Execution_setOutput",
    "Execution_compute",
    "Execution_start",
    "Event_wait",
)


def test_every_failure_that_android_recorded_has_a_cause():
    lines = shared("nnapi-verdicts", "calls.jsonl").read_text().splitlines()
    calls = [call for line in lines for call in json.loads(line)["calls"]]
    failures = {
        (call["fn"], call["result"]) for call in calls if call.get("result", "NO_ERROR") != "NO_ERROR"
    }
    assert len(failures) > 100
    for name, result in failures:
        is_about_data = result in ("BAD_DATA", "OP_FAILED")
        from_table = is_about_data and name.removeprefix("ANeuralNetworks").startswith(FROM_THE_TABLE)
        assert from_table or usual_cause(name, result), (name, result)


def ready(compilation, output=True):
    execution = compilation.execution()
    execution.set_input(0, X)
    execution.set_input(1, X)
    execution.set_output(0, X.copy() if output else None)
    return execution


def twice(call, *arguments):
    call(*arguments)
    call(*arguments)


def after_a_failure(first, second):
    with pytest.raises(nnapi_py.DriverError):
        first()
    second()


def own_memory(s):
    description = s.runtime.memory_desc()
    description.add_input_role(s.compiled, 0)
    description.finish()
    return description.allocate()


def identify_twice(s):
    y = -s.empty.input((1,))
    twice(s.empty.identify_inputs_and_outputs, [0], [y])


MISTAKES = {
    r"not finished.*model\.finish": lambda s: s.empty.compile(),
    "call model.finish": lambda s: s.empty.supported_operations(),
    "even after a failure": lambda s: after_a_failure(s.empty.finish, lambda: s.empty.input((1,))),
    "already finished": lambda s: s.model.input((1,)),
    "an input or output only once": identify_twice,
    "at least one, and none twice": lambda s: s.model.compile(s.runtime.devices * 2),
    "timing needs a compilation for exactly one": lambda s: s.compiled.bind([X, X], [X.copy()], timing=True),
    "timeout needs a compilation for exactly one": lambda s: s.model.compile(timeout_ns=10**9),
    "-1 is not a preference": lambda s: s.model.compile(preference=-1),
    "compilation is not finished": lambda s: s.model.compilation().run(X, X),
    "has been called on the compilation": lambda s: s.compiled.set_priority("low"),
    "input 0 'a': it can be set only once": lambda s: ready(s.compiled).set_input(0, X),
    "before any input or output": lambda s: ready(s.compiled).enable_padding(),
    "not reusable": lambda s: twice(ready(s.compiled).compute),
    "same compilation": lambda s: ready(s.compiled).compute(s.model.compile().burst()),
    "only after a computation": lambda s: ready(s.compiled).output_shape(0),
    "timing must be asked for": lambda s: ready(s.compiled).duration_ns(),
    "output 0 is omitted": lambda s: ready(s.compiled, output=False).compute(),
    "has no fence": lambda s: ready(s.compiled).start().fence(),
    "at least one role": lambda s: s.runtime.memory_desc().finish(),
    "description is not finished": lambda s: s.runtime.memory_desc().allocate(),
    "role that it was given": lambda s: s.compiled.bind([X, own_memory(s)], [X.copy()]),
    "must be written before": lambda s: s.compiled.bind([own_memory(s), X], [X.copy()]).invoke(),
    "same size": lambda s: s.runtime.memory(8).copy_to(s.runtime.memory(16)),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(nnapi, cause):
    model = add_model(nnapi)
    with pytest.raises(nnapi_py.DriverError, match=cause):
        MISTAKES[cause](
            SimpleNamespace(runtime=nnapi, empty=nnapi.model(), model=model, compiled=model.compile())
        )


def test_an_event_says_whether_it_is_done(runtime):
    if runtime.feature_level < 3:
        pytest.skip("there is no accelerator to stall")
    out = np.zeros(16, np.float32)
    binding = add_model(runtime).compile(runtime.devices[0]).bind([X, X], [out])
    with stub_driver.inject(stub_driver.Hang("compute")):
        event = binding.submit()
        assert not event.done()
    deadline = time.monotonic() + 60
    while not event.done() and time.monotonic() < deadline:
        time.sleep(0.001)
    assert (out == 2 * X).all()
    event.wait()
    event.close()
    assert event.done()
