"""Options and fixtures that choose a driver. Pytest loads this everywhere, so it imports nothing up front.

Fixtures last for a test module: hypothesis tests can use them, and a profile doesn't leak into other modules.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from nnapi_py import Device, Runtime

    from .conformance import Suite, Target
    from .profiles import Profile

_SETTINGS = "examples", "seed", "timeout", "known_failures", "findings_dir", "in_process"
_TOLERANCES = "atol", "rtol", "steps"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("nnapi", "NNAPI and Neuron drivers").addoption
    add("--nnapi-backend", choices=("nnapi", "neuron"), default="nnapi", help="the API to use")
    add(
        "--nnapi-driver",
        metavar="stub|PATH",
        help="the stub, or the path of a library; default: the system's",
    )
    add("--nnapi-remote", metavar="adb[:SERIAL]|ssh:HOST|local", help="the machine that has the driver")
    add("--nnapi-device", "--nnapi-accelerator-name", metavar="NAME", help="default: the first accelerator")
    add("--nnapi-profile", metavar="NAME|FILE", help="the stub's profile")
    add("--nnapi-examples", type=int, metavar="N", help="models for each operation in each type")
    add("--nnapi-seed", type=int, metavar="N", help="another seed gives other models")
    add("--nnapi-atol", type=float, metavar="X", help="the absolute tolerance for floats")
    add("--nnapi-rtol", type=float, metavar="X", help="the relative tolerance for floats")
    add("--nnapi-steps", type=int, metavar="N", help="the tolerance for quantised types")
    add("--nnapi-timeout", type=float, metavar="SECONDS", help="when a call has hung")
    add("--nnapi-known-failures", metavar="FILE", help="failures to expect")
    add("--nnapi-findings-dir", metavar="DIR", help="where each finding's script is saved")
    add("--nnapi-in-process", action="store_true", help="start no child process for the driver")


def pytest_configure(config: pytest.Config) -> None:
    if name := config.getoption("nnapi_profile"):
        from .profile_file import load_profile

        try:
            load_profile(name)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.fixture(scope="module")
def nnapi_profile(pytestconfig: pytest.Config) -> Iterator[Profile]:
    """The stub's profile, which is in force while this fixture lasts."""
    from .settings import current_profile, use_profile

    if name := pytestconfig.getoption("nnapi_profile"):
        with use_profile(name) as profile:
            yield profile
    else:
        yield current_profile()


@pytest.fixture(scope="module")
def nnapi_target(pytestconfig: pytest.Config, nnapi_profile: Profile) -> Target:
    """The chosen `backend`, `driver`, `device` and `remote`. A profile with no driver chooses the stub."""
    from .conformance import Target

    option = pytestconfig.option
    driver = option.nnapi_driver or ("stub" if option.nnapi_profile else None)
    return Target(option.nnapi_backend, driver, option.nnapi_device, option.nnapi_remote)


@pytest.fixture(scope="module")
def nnapi_runtime(nnapi_target: Target) -> Iterator[Runtime]:
    """The chosen driver, loaded into this process or into an agent."""
    with nnapi_target.load() as runtime:
        yield runtime
    if runtime.remote:
        runtime.remote.close()


@pytest.fixture(scope="module")
def nnapi_device(nnapi_target: Target, nnapi_runtime: Runtime) -> Device | None:
    """The chosen device of `nnapi_runtime`. It is None below feature level 3."""
    return nnapi_target.device_of(nnapi_runtime)


@pytest.fixture(scope="module")
def nnapi_suite(pytestconfig: pytest.Config, nnapi_target: Target) -> Iterator[Suite]:
    """The chosen driver in another process, ready for conformance checks. It needs hypothesis."""
    from .conformance import Settings, Suite, Tolerances

    options = {name: pytestconfig.getoption(f"nnapi_{name}") for name in (*_SETTINGS, *_TOLERANCES)}
    given = {name: value for name, value in options.items() if value is not None}
    tolerances = Tolerances(**{name: given.pop(name) for name in _TOLERANCES if name in given})
    with closing(Suite(nnapi_target, Settings(tolerances=tolerances, **given))) as suite:
        suite.open()
        yield suite
