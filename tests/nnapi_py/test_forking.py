"""A child of fork computes on buffers of its own, or is told that its driver can't go on."""

import os
import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnapi_py
import stub_driver
from nnapi_py.errors import ForkError
from support.bindings import NULL_DRIVER, X, add_model, build_library

pytestmark = pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")


def in_child(work, meanwhile=lambda: None):
    """Fork, call `meanwhile` in the parent and after that `work` in the child, and fail if that raises."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            os.read(reader, 1)
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    try:
        meanwhile()
    finally:
        os.write(writer, b".")
        os.close(reader), os.close(writer)
    assert os.waitpid(pid, 0)[1] == 0


def test_parent_and_child_compute_on_their_own_buffers(runtime, adder):
    a, out = runtime.memory(64).view(np.float32), runtime.memory(64).view(np.float32)
    binding = adder.bind([a, a], [out])
    a[...] = X

    def child():
        binding.invoke()
        assert_array_equal(out, 2 * X)  # the input as it was at the fork
        a[...] = 9
        in_child(lambda: a.fill(1))
        binding.invoke()
        assert_array_equal(out, 18)

    in_child(child, meanwhile=lambda: a.fill(5))
    assert_array_equal(out, 0)
    binding.invoke()
    assert_array_equal(out, 10)


def test_a_file_that_the_user_shares_stays_shared(nnapi, tmp_path):
    (tmp_path / "shared").write_bytes(bytes(64))
    with (tmp_path / "shared").open("r+b") as file:
        view = nnapi.memory_from_fd(file.fileno()).view()
    in_child(lambda: view.fill(7))
    assert_array_equal(view, 7)


def test_work_that_was_in_flight_fails_in_the_child_and_finishes_in_the_parent(nnapi):
    out = np.zeros(16, np.float32)
    binding = add_model(nnapi).compile().bind([X, X], [out])

    def child():
        with pytest.raises(nnapi_py.DeadObjectError):
            event.wait()

    with stub_driver.inject(stub_driver.Hang("compute")):
        event = binding.submit()
        in_child(child)
    event.wait()
    assert_array_equal(out, 2 * X)


def test_a_real_driver_is_not_called_in_the_child(tmp_path):
    runtime = nnapi_py.load(build_library(tmp_path / "libnull.so", NULL_DRIVER))
    compilation, view = add_model(runtime).compile(), runtime.memory(64).view(np.float32)
    binding = compilation.bind([view, view], [np.zeros(16, np.float32)])
    compilation.run(X, X)

    def child():
        view[...] = 1
        for use in (binding.invoke, lambda: compilation.run(X, X), runtime.model):
            with pytest.raises(ForkError, match="fork"):
                use()

    in_child(child)
    assert_array_equal(view, 0)
    binding.invoke()
