"""The stub works inside a Python whose environment has none of its packages."""

import os
import subprocess
import venv

import stub_driver

CLIENT = """
import ctypes, importlib.util
assert not importlib.util.find_spec("stub_driver") and not importlib.util.find_spec("numpy")
count = ctypes.c_uint32()
print(ctypes.CDLL("libneuralnetworks.so").ANeuralNetworks_getDeviceCount(ctypes.byref(count)), count.value)
print(importlib.util.find_spec("pytest"))
"""


def test_it_borrows_what_it_needs_and_no_more(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    environment = stub_driver.environment(
        {key: os.environ[key] for key in os.environ.keys() - {"PYTHONPATH"}}
    )
    command = [tmp_path / "bare" / "bin" / "python", "-c", CLIENT]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["0", "2", "None"], done.stderr
