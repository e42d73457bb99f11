"""Bad models, outputs that can't be written, interruptions, and drivers that die."""

import os
import resource
import signal
import threading

import numpy as np
import pytest

import stub_driver
from delegate_core.graph import GraphBuilder, write
from delegate_core.graph.demo import demo_graph
from support.commands import demo, finish, nnapi, on_stub, saved, start

MODEL_COMMANDS = "run", "explain", "verify", "bench"
SLOW_PLUGIN = """
from delegate_core import Mappings
import stub_driver, time

def slowly(call, outputs):
    open({fifo!r}, "w").close()
    {wait}

mappings = Mappings()
fault = stub_driver.inject(stub_driver.WrongKernel("SOFTMAX", slowly))
fault.__enter__()
"""


@pytest.mark.parametrize("command", MODEL_COMMANDS)
def test_a_bad_model_is_one_line(tmp_path, command):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
    for content, words in [(b"", "empty"), (pointer, "LFS"), (write(demo_graph())[:999], "model.tflite")]:
        nnapi(command, saved(tmp_path, content)).refused(words)
    nnapi(command, tmp_path).refused("folder")
    nnapi(command, tmp_path / "missing\n.tflite").refused("No such file")
    nnapi(command).refused("name one model")


def test_an_op_that_nothing_can_run_is_one_line_with_none_of_tflites_remarks(tmp_path):
    b = GraphBuilder()
    model = saved(tmp_path, b.write(b.op("Mine", b.op("RELU", b.input((4,))), custom_options=b"")))
    finish(start("run", model, "--driver=stub")).refused("Mine")
    on_stub("run", model, "--skip-ops=RELU").refused("Mine")


def test_a_driver_that_takes_nothing_is_one_warning_with_the_reasons(tmp_path):
    with stub_driver.use_profile("takes-nothing"):
        done = on_stub("bench", demo(tmp_path), "--num-runs=1")
        on_stub("run", demo(tmp_path), "--require-full-delegation").refused("SOFTMAX", status=1)
    (line,) = done.err.splitlines()
    assert done.status == 0
    assert all(words in line for words in ("warning", "does not support SOFTMAX"))


def test_no_output_replaces_the_model_or_an_input(tmp_path):
    model, link, inputs = demo(tmp_path), tmp_path / "link", tmp_path / "small.npz"
    link.symlink_to(model)
    np.savez(inputs, np.zeros((32, 32, 3)))
    before = model.read_bytes(), inputs.read_bytes()
    for command, *flags in [
        ["run", "-o", model],
        ["run", "-i", f"image={inputs}", "-o", inputs],
        ["explain", "--html", link],
        ["explain", "--node-data", model],
        ["verify", "--reduce", link],
        ["verify", "-i", inputs, "--reduce", tmp_path / "small.tflite"],
    ]:
        on_stub(command, model, *flags).refused("is an input of this command")
    assert (model.read_bytes(), inputs.read_bytes()) == before
    on_stub("explain", model, "--html", tmp_path / "x", "--node-data", tmp_path / "x").refused("two outputs")
    on_stub("run", model, "-o", tmp_path / "no" / "x.npz").refused("folder does not exist")


def test_a_full_disk_leaves_the_old_file(tmp_path):
    model, page = demo(tmp_path), saved(tmp_path, b"old", "page.html")
    on_stub("run", model, "-o", "/dev/full").refused("No space left")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    process = start("explain", model, "--feature-level=8", "--html", page, preexec_fn=limit)
    finish(process).refused("page.html", "too large")
    assert (page.read_bytes(), sorted(tmp_path.iterdir())) == (b"old", [model, page])


def test_a_closed_pipe_and_a_full_standard_output(tmp_path):
    arguments = "explain", demo(tmp_path), "--feature-level=8"
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, open("/dev/full", "w") as full:
        finish(start(*arguments, stdout=pipe)).refused("standard output: Broken pipe", status=141)
        finish(start(*arguments, stdout=full)).refused("standard output: No space left")


@pytest.mark.parametrize("flags", [[], ["--skip-ops=ADD"]])
def test_a_dead_driver_is_named(tmp_path, flags):
    with stub_driver.inject(stub_driver.Fail("compute", "DEAD_OBJECT")):
        done = on_stub("run", demo(tmp_path), "-o", tmp_path / "out.npy", *flags)
    done.refused("ANeuralNetworksExecution_", "DEAD_OBJECT", status=1)
    assert not (tmp_path / "out.npy").exists()


def test_an_abort_names_the_signal_and_the_call(tmp_path):
    faults = [{"kind": "abort", "call": "Compilation_finish", "signal": "SIGSEGV"}]
    done = finish(start("run", demo(tmp_path), "--driver=stub", faults=faults))
    done.refused("SIGSEGV", "ANeuralNetworksCompilation_finish", status=1)


@pytest.mark.parametrize(
    ("wait", "flags"),
    [
        ("[time.sleep(0.01) for _ in range(9000)]", []),
        ("[time.sleep(0.01) for _ in range(9000)]", ["--skip-ops=ADD"]),
        ("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2, 15]); time.sleep(90)", []),
    ],
    ids=["busy", "busy in an interpreter", "stuck"],
)
def test_ctrl_c_during_a_long_compute(tmp_path, wait, flags):
    fifo, output = tmp_path / "computing", tmp_path / "out.npy"
    os.mkfifo(fifo)
    plugin = saved(tmp_path, SLOW_PLUGIN.format(fifo=str(fifo), wait=wait).encode(), "slow.py")
    arguments = "run", demo(tmp_path), "--driver=stub", "--plugin", plugin, "-o", output, *flags
    process = start(*arguments, start_new_session=True)
    computing = threading.Thread(target=fifo.read_text, daemon=True)
    computing.start()
    computing.join(60)
    os.killpg(process.pid, signal.SIGINT)
    finish(process).refused("interrupted", status=130)
    assert not output.exists()
