"""Work in a child process. The tests of doctor, conform and the commands cover drivers that crash there."""

import os
from contextlib import closing

import pytest

from nnapi_py import DriverLostError
from nnapi_py.supervisor import Child, call_in_child


def test_a_fork_returns_raises_or_is_reported():
    assert call_in_child(os.getppid) == os.getpid()
    with pytest.raises(KeyError, match="absent"):
        call_in_child(lambda: {}["absent"])
    with pytest.raises(DriverLostError, match="SIGKILL"):
        call_in_child(lambda: os.kill(os.getpid(), 9))
    with pytest.raises(DriverLostError, match="exited with status 0"):
        call_in_child(lambda: os._exit(0))


def test_a_child_serves_until_it_dies_and_keeps_its_last_words():
    with closing(Child({"GREETING": "hello"})) as child:
        assert child.call(os.getenv, "GREETING", timeout=60) == "hello"
        with pytest.raises(ValueError, match="invalid literal"):
            child.call(int, "x", timeout=60)
        with pytest.raises(DriverLostError, match="status 3") as caught:
            child.call(exec, "import os; os.write(2, b'last words'); os._exit(3)", timeout=60)
        assert (caught.value.output, caught.value.call, child.closed) == ("last words", "", True)
