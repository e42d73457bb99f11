"""Runs tests of the bindings and of Session a second time, with every library loaded by `remote="local"`.

The stub then lives in the agent, so the functions that watch it or plant faults in it are passed on to there.
"""

import contextlib
import functools
import marshal
import pickle
import types
from importlib.util import find_spec
from pathlib import Path

import pytest

import neuron_py
import nnapi_py
import stub_driver
from nnapi_py import loader
from nnapi_py.remote import Remote
from nnapi_py.remote.wire import TEMPORARY, Value

FILES = {
    *(f"nnapi_py/test_{name}.py" for name in ("building", "errors", "running", "wrappers")),
    "neuron_py/test_neuron.py",
    "delegate_core/engine/test_session.py",
}
#: Parts of the names of tests that need this process's own descriptors, threads or functions in the driver.
LOCAL_ONLY = "ctypes_can_use", "releases_the_gil", "fences", "dma_memory", "while_the_caller_goes_on"

_TESTS = Path(__file__).parents[1]
_blocks = []


def pytest_generate_tests(metafunc):
    if metafunc.definition.path in {_TESTS / name for name in FILES} and find_spec(
        "ziglang"
    ):  # ARM runs lack it
        metafunc.parametrize("_where", ["here", "agent"], indirect=True)


def pytest_collection_modifyitems(items):
    def is_impossible(item):
        where = getattr(item, "callspec", None) and item.callspec.params.get("_where")
        return where == "agent" and any(part in item.name for part in LOCAL_ONLY)

    items[:] = [item for item in items if not is_impossible(item)]


@pytest.fixture(scope="session")
def _agents():
    """The agent that the tests share, since the stub is slow to start, and its successors."""
    agents = []
    yield agents
    for agent in agents:
        agent.close()


@pytest.fixture(autouse=True)
def _where(request):
    if getattr(request, "param", "here") == "here":
        yield
        return
    agents, patch = request.getfixturevalue("_agents"), request.getfixturevalue("monkeypatch")
    if not agents or agents[-1].closed:
        agents.append(nnapi_py.load("stub", remote=Remote("local", quiet=True)).remote)
    remote = agents[-1]
    remote.timeout = 60

    def open_driver(api, driver, _, stub_fallback=True):
        return loader.open_driver(api, driver, remote, stub_fallback)

    for package in (nnapi_py, neuron_py):
        patch.setattr(package.runtime, "open_driver", open_driver)
    call = functools.partial(
        _call_in_agent, remote, request.getfixturevalue("tmp_path_factory").mktemp("call")
    )
    for name in ("trace", "received_models", "clear_history"):
        patch.setattr(stub_driver, name, functools.partial(call, getattr(stub_driver, name)))
    for name in ("inject", "use_profile", "add_operation"):
        patch.setattr(stub_driver, name, functools.partial(_in_both, call, getattr(stub_driver, name)))
    stub_driver.clear_history()
    yield


@contextlib.contextmanager
def _in_both(call, block, *arguments):
    call(_enter, block.__name__, *arguments)
    try:
        with block(*arguments) as entered:
            yield entered
    finally:
        call(_leave)


def _enter(name, *arguments):
    _blocks.append(getattr(stub_driver, name)(*arguments))
    _blocks[-1].__enter__()


def _leave():
    _blocks.pop().__exit__(None, None, None)


class _Pickler(pickle.Pickler):
    """Also takes read-only mappings, and lambdas that use nothing outside themselves."""

    def reducer_override(self, value):
        if isinstance(value, types.MappingProxyType):
            return dict, (dict(value),)
        if isinstance(value, types.FunctionType) and value.__name__ == "<lambda>":
            return _function, (marshal.dumps(value.__code__),)
        return NotImplemented


def _function(code):
    return types.FunctionType(marshal.loads(code), {})


def _save(path, value):
    with open(path, "wb") as file:
        _Pickler(file).dump(value)


def answer(path):
    function, arguments = pickle.loads(Path(path).read_bytes())
    Path(path).unlink()
    _save(path, function(*arguments))


def _call_in_agent(remote, folder, function, *arguments):
    """Call a function in the Python that the stub has started inside the agent."""
    file, agent = folder / "call.pickle", remote.agent
    _save(file, (function, arguments))
    code = f"import sys; sys.path.append({str(_TESTS)!r}); import {__name__} as us; us.answer({str(file)!r})"
    lock, run, unlock = remote.linker.find(
        0, ["PyGILState_Ensure", "PyRun_SimpleString", "PyGILState_Release"]
    )
    with agent.turn():
        agent.request.call(lock, into=TEMPORARY)
        agent.request.call(run, agent.place(code.encode()))
        agent.request.call(unlock, Value(TEMPORARY))
        agent.send()
    return pickle.loads(file.read_bytes())
