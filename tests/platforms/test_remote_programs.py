"""Real adb, adbd, ssh and sshd, and the ARM agents under qemu. Run it with remote.sh, which confines them."""

import os
import shutil
import socket
import subprocess
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import nnapi_py
import stub_driver
from nnapi_py.remote.toolchain import PLATFORMS
from support.bindings import X, add_model
from support.commands import demo, nnapi
from support.echo import build_echo_driver, check_echo_driver
from support.stand_ins import StandIns, hanging_driver, is_running, wait_until, when_hung, write_program

pytestmark = pytest.mark.optin
ADBD_PORT, SSHD_PORT = 5555, 2222


@pytest.fixture
def root():
    """The unpacked packages. No server starts unless remote.sh has confined this process."""
    if "NNAPI_REMOTE_ROOT" not in os.environ:
        pytest.skip("run it with tests/platforms/remote.sh")
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with pytest.raises(PermissionError):
        socket.socket(socket.AF_VSOCK).close()
    return Path(os.environ["NNAPI_REMOTE_ROOT"])


@contextmanager
def server(port, *command):
    def listens():
        assert process.poll() is None, f"{command[0]} has ended"
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            wait_until(listens)
            yield process
        finally:
            process.kill()


def wrap(folder, root, program):
    """A script that starts an unpacked program with its libraries."""
    libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    script = folder / Path(program).name
    write_program(script, f'LD_LIBRARY_PATH="{libraries}:{libraries}/android" exec "{root / program}" "$@"')
    return script


@contextmanager
def adb(root, folder, monkeypatch):
    for scan in ("ADB_MDNS", "ADB_EMU", "ADB_USB"):
        monkeypatch.setenv(scan, "0")
    client, daemon = (
        wrap(folder, root, f"usr/lib/android-sdk/platform-tools/{name}") for name in ("adb", "adbd")
    )
    with server(5037, client, "server", "nodaemon"):
        with pytest.raises(nnapi_py.LoadError, match="adb sees no device"):
            nnapi_py.load(remote="adb")
        with server(ADBD_PORT, daemon) as device:
            subprocess.run([client, "connect", f"127.0.0.1:{ADBD_PORT}"], check=True)
            subprocess.run([client, "wait-for-device"], check=True, timeout=60)
            yield "adb", device.kill


@contextmanager
def ssh(root, folder, monkeypatch):
    keys = root.parent / "home" / ".ssh"  # the made-up user's
    shutil.rmtree(keys, ignore_errors=True)
    keys.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / "id_ed25519"], check=True)
    public = (keys / "id_ed25519.pub").read_text()
    (keys / "authorized_keys").write_text(public)
    (keys / "known_hosts").write_text(f"[127.0.0.1]:{SSHD_PORT} {public}")
    options = f"ListenAddress=127.0.0.1:{SSHD_PORT} HostKey={keys}/id_ed25519 StrictModes=no PidFile=none"
    options += " PasswordAuthentication=no KbdInteractiveAuthentication=no LogLevel=ERROR"
    write_program(folder / "ssh", f'exec "{root}/usr/bin/ssh" -F none "$@"')
    daemon = wrap(folder, root, "usr/sbin/sshd")
    with server(
        SSHD_PORT, daemon, "-D", "-e", "-f", os.devnull, *(f"-o{o}" for o in options.split())
    ) as device:

        def disconnect():
            for session in Path(f"/proc/{device.pid}/task/{device.pid}/children").read_text().split():
                for pid in [*Path(f"/proc/{session}/task/{session}/children").read_text().split(), session]:
                    with suppress(ProcessLookupError):
                        os.kill(int(pid), 9)

        yield f"ssh:tester@127.0.0.1:{SSHD_PORT}", disconnect


@pytest.fixture(params=[adb, ssh])
def link(request, root, tmp_path, monkeypatch):
    """A remote's name, and a function that cuts the link from the far end."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    with request.param(root, tmp_path, monkeypatch) as opened:
        yield opened


def test_doctor_verify_and_conform(link, tmp_path):
    flags = "--remote", link[0], "--driver", stub_driver.library_path(), "--json"
    doctor = nnapi("doctor", *flags)
    assert doctor.json["libraries"]["nnapi"][0]["devices"][0]["name"] == "stub-npu", doctor
    verify = nnapi("verify", demo(tmp_path), *flags)
    assert (verify.status, verify.json["passed"]) == (0, True), verify
    folder = Path(doctor.json["remote"]["folder"])
    assert list(folder.glob("weights/*"))
    assert nnapi("doctor", *flags, "--clean").status == 0
    assert not folder.exists()
    conform = nnapi("conform", *flags, "--ops=ADD,CONV_2D", "--examples=2")
    assert (conform.status, conform.json["passed"] > 0, folder.exists()) == (0, True, True), conform


def test_arguments_and_a_crash(link, tmp_path):
    library, _ = build_echo_driver(tmp_path, PLATFORMS["linux-x86_64"])
    check_echo_driver(library, link[0])


@pytest.mark.parametrize("ending", ["timeout", "close", "cut"])
def test_a_hung_agent_does_not_stay(link, tmp_path, ending):
    runtime = nnapi_py.load(hanging_driver(tmp_path), remote=link[0])
    binding, remote = add_model(runtime).compile().bind([X, X], [X.copy()]), runtime.remote
    if ending == "timeout":
        remote.timeout = 0.5
    else:
        when_hung(tmp_path, remote.close if ending == "close" else link[1])
    with pytest.raises(nnapi_py.DriverLostError, match="ANeuralNetworksExecution_compute"):
        binding.invoke()
    wait_until(lambda: not is_running(remote.agent.pid))


@pytest.mark.parametrize(
    ("platform", "processor", "qemu", "triplet"),
    [
        ("linux-arm64", "aarch64", "aarch64", "aarch64-linux-gnu"),
        ("linux-armv7", "armv7l", "arm", "arm-linux-gnueabihf"),
    ],
)
def test_arm_agents(root, tmp_path, monkeypatch, platform, processor, qemu, triplet):
    device = StandIns(tmp_path / "device", monkeypatch)
    write_program(device.folder / "uname", f"echo {processor}")
    write_program(device.folder / "getconf", f"echo {8 * PLATFORMS[platform].word}")
    monkeypatch.setenv("NNAPI_AGENT_RUNNER", f"{root}/usr/bin/qemu-{qemu}-static -L {root}/usr/{triplet}")
    for library in build_echo_driver(tmp_path, PLATFORMS[platform]):
        check_echo_driver(library, "ssh:board")
