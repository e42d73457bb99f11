"""A driver that crashes or hangs, a link that breaks, Ctrl-C, and what is left afterwards."""

import gc
import os
import signal
import subprocess
import sys

import pytest

import nnapi_py
from nnapi_py import DriverLostError
from nnapi_py.remote import Remote, agent
from support.bindings import NULL_DRIVER, X, add_model, build_library, run_python
from support.commands import demo, finish, start
from support.stand_ins import (
    hanging_driver,
    is_running,
    null_driver_with,
    wait_until,
    when_hung,
    write_program,
)


@pytest.mark.parametrize(
    ("body", "message"),
    [("abort()", "SIGABRT in"), ("raise(SIGKILL)", "SIGKILL in"), ("exit(0)", "exited with status 0 in")],
)
def test_a_crash_in_a_batch_is_blamed_on_its_own_call(tmp_path, null_driver, body, message):
    spec = add_model(nnapi_py.load(null_driver)).spec
    driver = null_driver_with(
        tmp_path, "Model_addOperation", f'puts("oh \\033[31mno"); fflush(stdout); {body}'
    )
    runtime = nnapi_py.load(driver, remote="local")
    with pytest.raises(DriverLostError, match=f"{message} ANeuralNetworksModel_addOperation") as caught:
        runtime.model(spec)
    assert (caught.value.call, caught.value.output) == ("ANeuralNetworksModel_addOperation", r"oh \x1b[31mno")
    with pytest.raises(DriverLostError, match=message):
        runtime.model()
    assert [device.name for device in runtime.reconnected().devices] == ["null"]


def test_a_crash_in_a_queued_free_is_blamed_on_that(tmp_path):
    source = NULL_DRIVER.read_text().replace("{ release(object); }", "{ abort(); }")
    runtime = nnapi_py.load(build_library(tmp_path / "libfree.so", source), remote="local")
    add_model(runtime).close()
    with pytest.raises(DriverLostError, match="in ANeuralNetworksModel_free"):
        runtime.remote.flush()


def test_a_hang_ends_the_agent(tmp_path):
    runtime = nnapi_py.load(hanging_driver(tmp_path), remote="local")
    binding = add_model(runtime).compile().bind([X, X], [X.copy()])
    runtime.remote.timeout = 0.3
    with pytest.raises(DriverLostError, match=r"Execution_compute hung: no answer after 0\.3 s") as caught:
        binding.invoke()
    assert caught.value.hung
    assert not is_running(runtime.remote.agent.pid)


@pytest.mark.parametrize(
    ("ending", "problem"), [(signal.SIGKILL, "was lost"), (signal.SIGSTOP, "stopped answering")]
)
def test_a_pulled_cable_names_the_last_call(device, tmp_path, monkeypatch, ending, problem):
    """The link's process goes, or goes quiet, and the agent sees its input close."""
    relay = "import os, select, subprocess\nshell = subprocess.Popen('sh', stdin=-1, stdout=-1)\n"
    relay += "ends = {0: shell.stdin.fileno(), shell.stdout.fileno(): 1}\n"
    relay += "while data := os.read(fd := select.select(ends, [], [])[0][0], 4096): os.write(ends[fd], data)"
    write_program(device.folder / "ssh", f'exec "{sys.executable}" -c "{relay}"')
    runtime = nnapi_py.load(hanging_driver(tmp_path), remote="ssh:board")
    binding, remote = add_model(runtime).compile().bind([X, X], [X.copy()]), runtime.remote
    if ending == signal.SIGSTOP:
        monkeypatch.setattr(agent, "_LINK_GRACE_SECONDS", 0.5 - remote.timeout)
    when_hung(tmp_path, lambda: remote.agent.link._process.send_signal(ending))
    with pytest.raises(DriverLostError, match=f"ssh:board {problem}; the last call was .*Execution_compute"):
        binding.invoke()
    wait_until(lambda: not is_running(remote.agent.pid))


def test_with_adb_an_error_has_the_drivers_log_and_no_apps(device, tmp_path):
    runtime = nnapi_py.load(null_driver_with(tmp_path, "Model_finish", "abort()"), remote="adb")
    lines = [
        "E/neuron  (  801): APU power up failed",
        f"F/libc    ({runtime.remote.agent.pid}): Fatal signal 6",
        "W/Messages( 4242): a private text",
        "W/InputReader( 4243): a key",
    ]
    (device.folder / "logcat").write_text("\r\n".join(lines))
    with pytest.raises(DriverLostError) as caught:
        add_model(runtime)
    assert caught.value.output.splitlines() == [f"logcat: {line}" for line in lines[:2]]


def test_ctrl_c_ends_a_command_whose_driver_hangs(tmp_path):
    arguments = "run", demo(tmp_path), "--remote=local", "--driver", hanging_driver(tmp_path)
    process = start(*arguments, start_new_session=True, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    when_hung(tmp_path, lambda: os.killpg(process.pid, signal.SIGINT))
    finish(process).refused("interrupted", "ANeuralNetworksExecution_compute", status=130)


def test_a_crash_ends_a_command_with_one_line(tmp_path):
    driver = null_driver_with(tmp_path, "Compilation_finish", "raise(SIGSEGV)")
    done = finish(start("run", demo(tmp_path), "--remote=local", "--driver", driver))
    done.refused("SIGSEGV in ANeuralNetworksCompilation_finish", status=1)


def test_ctrl_c_between_calls_leaves_the_agent_alone(null_driver):
    remote = nnapi_py.load(null_driver, remote="local").remote
    remote.agent.link._process.send_signal(signal.SIGINT)
    assert "Name:" in remote.process_status()[0]


def test_no_agent_outlives_a_killed_client(tmp_path):
    code = f"""if True:
        import nnapi_py
        from support.bindings import X, add_model
        runtime = nnapi_py.load({str(hanging_driver(tmp_path))!r}, remote="local")
        print(runtime.remote.agent.pid, runtime.remote.agent.link._process.pid, flush=True)
        add_model(runtime).compile().run(X, X)
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=environment) as client:
        pids = client.stdout.readline().split()
        wait_until((tmp_path / "hung").exists)
        client.kill()
    assert len(pids) == 2
    wait_until(lambda: not any(is_running(int(pid)) for pid in pids))


def test_an_agent_ends_when_it_is_closed_or_dropped(null_driver):
    with Remote("local") as remote:
        model = add_model(nnapi_py.load(null_driver, remote=remote))
    with pytest.raises(DriverLostError, match="after close"):
        model.compile()
    dropped = nnapi_py.load(null_driver, remote="local").remote.agent.pid
    gc.collect()
    wait_until(lambda: not is_running(remote.agent.pid) and not is_running(dropped))


def test_a_forked_child_gets_an_error_and_can_start_its_own_agent(null_driver):
    done = run_python(f"""
        import os, sys, nnapi_py
        from support.bindings import X, add_model
        runtime = nnapi_py.load({str(null_driver)!r}, remote="local")
        compilation = add_model(runtime).compile()
        if not os.fork():
            try:
                runtime.model()
            except nnapi_py.ForkError:
                print(nnapi_py.load(runtime.path, remote="local").devices)
            sys.exit()
        os.wait()
        print(len(compilation.run(X, X)))
    """)
    assert done.stdout == "[<Device 'null'>]\n1\n", done.stderr
    assert "Error" not in done.stderr
