"""Handles are freed once, children first, however they are closed or dropped."""

import contextlib
import copy
import gc

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal

import neuron_py
import nnapi_py
import stub_driver
from nnapi_py import Binding, ClosedError, Compilation, Event, Memory, Model
from nnapi_py.sharing import create_shared_memory
from support.bindings import X, add_model, calls, descriptors_and_mappings, run_python

CHILDREN_FIRST = ["Event_free", "Execution_free", "Compilation_free", "Model_free"]


def test_closing_twice_is_fine_and_use_after_it_raises(runtime, adder):
    model, memory, execution = add_model(runtime), runtime.memory(8), adder.execution()
    adder.run(X, X)
    uses = {
        model: model.compile,
        memory: lambda: memory.address,
        execution: execution.compute,
        adder: lambda: adder.run(X, X),
        runtime: runtime.model,
    }
    for handle, use in uses.items():
        handle.close()
        handle.close()
        with pytest.raises(ClosedError, match="after close"):
            use()


def test_dropping_frees_at_once(runtime):
    gc.collect()
    before = +stub_driver.live_handles()
    gc.disable()
    try:
        add_model(runtime).compile().run(X, X)
        add_model(runtime).compile().bind([X, X], [runtime.memory(64)]).submit()
        assert +stub_driver.live_handles() == before
    finally:
        gc.enable()


def test_a_handle_is_not_copied(adder):
    with pytest.raises(TypeError, match="can't be copied"):
        copy.copy(adder)


def test_a_garbage_cycle_is_freed_children_first(runtime):
    model = add_model(runtime)
    compilation = model.compile()
    binding = compilation.bind([X, X], [X.copy()])
    cycle = [model, compilation, binding, binding.submit()]
    gc.collect()
    stub_driver.clear_history()
    cycle.append(cycle)
    del model, compilation, binding, cycle
    gc.collect()
    assert [call for call in calls() if call.endswith("_free")] == CHILDREN_FIRST


def test_exit_frees_children_first_with_work_in_flight():
    done = run_python("""
        import nnapi_py, stub_driver
        from support.bindings import X, add_model
        nnapi_py.library.watch_calls(lambda call: call.endswith("_free") and print(call))
        model = add_model(nnapi_py.load("stub"))
        binding = model.compile().bind([X, X], [X.copy()])
        slow = stub_driver.inject(stub_driver.Hang(seconds=0.2))
        slow.__enter__()
        event = binding.submit()
    """)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.replace("ANeuralNetworks", "").split() == CHILDREN_FIRST


def test_work_in_flight_keeps_everything_it_needs(runtime):
    output = np.zeros_like(X)
    with stub_driver.inject(stub_driver.Hang(seconds=0.05)):
        with add_model(runtime) as model, model.compile() as compilation:
            event = compilation.bind([X.copy(), X.copy()], [output]).submit()
        gc.collect()
        event.wait()
    assert_array_equal(output, 2 * X)


class Handles(RuleBasedStateMachine):
    """Makes, uses, closes and drops handles in any order."""

    def __init__(self, load):
        super().__init__()
        gc.collect()
        self.before = +stub_driver.live_handles(), descriptors_and_mappings()
        self.runtime = load()
        self.held = [add_model(self.runtime), self.runtime.memory(64)]
        self.held.append(self.held[0].compile())

    @contextlib.contextmanager
    def using(self, handle):
        """It works if it is open, and raises if it is closed."""
        with pytest.raises(ClosedError) if handle.closed else contextlib.nullcontext():
            yield

    def pick(self, kind, choice):
        found = [held for held in self.held if isinstance(held, kind)]
        return found[choice % len(found)] if found else None

    @rule(kind=st.sampled_from(["model", "memory", "file"]))
    def create(self, kind):
        if kind == "file":
            with open(create_shared_memory(64), "r+b") as file:
                self.held.append(self.runtime.memory_from_fd(file.fileno()))
        else:
            self.held.append(add_model(self.runtime) if kind == "model" else self.runtime.memory(64))

    @rule(choice=st.integers(0, 9))
    def compile(self, choice):
        if model := self.pick(Model, choice):
            with self.using(model):
                self.held.append(model.compile())

    @rule(choice=st.integers(0, 9))
    def view(self, choice):
        if memory := self.pick(Memory, choice):
            with self.using(memory):
                self.held.append(memory.view(np.float32))

    @rule(choice=st.integers(0, 9))
    def run(self, choice):
        if compilation := self.pick(Compilation, choice):
            with self.using(compilation):
                assert_array_equal(compilation.run(X, X)[0], 2 * X)

    @rule(choice=st.integers(0, 9), burst=st.booleans())
    def bind(self, choice, burst):
        view = self.pick(np.ndarray, choice)
        if compilation := self.pick(Compilation, choice):
            with self.using(compilation):
                output = X.copy() if view is None else view
                burst = burst and self.runtime.has("Burst_create")
                self.held.append(compilation.bind([X.copy(), X], [output], burst=burst))

    @rule(choice=st.integers(0, 9))
    def invoke(self, choice):
        if binding := self.pick(Binding, choice):
            with self.using(binding):
                binding.invoke()

    @rule(choice=st.integers(0, 9))
    def submit(self, choice):
        if compilation := self.pick(Compilation, choice):
            with self.using(compilation):
                self.held.append(compilation.bind([X, X], [self.runtime.memory(64)]).submit())

    @rule(choice=st.integers(0, 9))
    def wait(self, choice):
        if event := self.pick(Event, choice):
            with self.using(event):
                event.wait()

    @rule(choice=st.integers(0, 99), how=st.sampled_from(["close", "drop", "cycle"]))
    def release(self, choice, how):
        if not self.held:
            return
        held = self.held[choice % len(self.held)]
        if isinstance(held, np.ndarray):
            held[...] = 0
        elif how == "close":
            held.close()
            return
        elif how == "cycle":
            held.cycle = held
        del self.held[choice % len(self.held)]

    def teardown(self):
        self.held.clear()
        gc.collect()
        assert (+stub_driver.live_handles(), descriptors_and_mappings()) == self.before


@pytest.mark.parametrize("library", ["level-1", "level-4", "nnapi", "neuron"])
def test_handles_in_any_order(library):
    package = neuron_py if library == "neuron" else nnapi_py
    driver = stub_driver.library_path(feature_level=int(library[-1])) if "level" in library else "stub"
    add_model(package.load(driver)).compile().run(X, X)  # anything that the stub sets up once
    gc.collect()
    gc.freeze()  # so that each collection below is quick
    try:
        options = settings(max_examples=25, stateful_step_count=30)
        run_state_machine_as_test(lambda: Handles(lambda: package.load(driver)), settings=options)
    finally:
        gc.unfreeze()
