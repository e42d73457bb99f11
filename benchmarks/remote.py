"""A driver behind a link that takes 1 ms more for each round trip. The agent runs here, on the stub."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import nnapi_py
from delegate_core import NnapiDelegate, Session
from delegate_core.tools.verify import verify
from nnapi_py.remote import Remote, Usage
from nnapi_py.remote.link import Link
from stub_driver.conformance import conform

from .measure import Bench, Row, cost_row, duration, fastest, once, verdict

_DELAY = 0.001
_OPERATIONS = "ADD CONV_2D SOFTMAX"


@contextmanager
def _slow_link(folder: Path) -> Iterator[None]:
    """Delay each trip, and give agents a new, empty folder."""
    send = Link.send

    def delayed(link: Link, data: bytes) -> None:
        time.sleep(_DELAY)
        send(link, data)

    with mock.patch.object(Link, "send", delayed), mock.patch.dict(os.environ, XDG_CACHE_HOME=str(folder)):
        yield


def _usage(work: Callable[[NnapiDelegate], object]) -> Usage:
    """All that a new agent costs to start, to load the stub and to do `work`."""
    with Remote("local") as remote:
        work(NnapiDelegate(driver=nnapi_py.load("stub", remote=remote)))
        return remote.usage


def _count_row(what: str, count: float, unit: str, most: float) -> Row:
    return Row(what, f"{count:.3g} {unit}", target=verdict(f"at most {most:g}", count <= most))


def _megabytes(usage: Usage) -> float:
    return (usage.sent + usage.received) / 1e6


def rows(bench: Bench) -> Iterator[Row]:
    model = bench.model("mobilenet_v2_int8")
    with _slow_link(bench.scratch / "opening"):
        first, second = (_usage(partial(Session, model)) for _ in range(2))
        yield _count_row(f"Remote: connect and open {model.stem}", first.trips, "trips", 20)
        beside = f"the first time, {_megabytes(first):.3g} MB"
        yield Row("Remote: open it again in a new agent", f"{_megabytes(second):.3g} MB", beside)

        runtime = nnapi_py.load(bench.null_driver, remote="local")
        session = Session(model, NnapiDelegate(driver=runtime))

        def invoke_on_a_new_input() -> None:
            session.inputs[0][..., ::2] += 1
            session.invoke()

        invoke_on_a_new_input()
        before = runtime.remote.usage
        invoke_on_a_new_input()
        yield _count_row("Remote: one inference", (runtime.remote.usage - before).trips, "trip", 1)
        yield Row("Remote: one inference, null driver", duration(*fastest(invoke_on_a_new_input)))

    with _slow_link(bench.scratch / "verifying"):
        usage = _usage(partial(verify, model))
        yield _count_row(f"Remote: verify {model.stem}", usage.trips, "trips", 400)
        yield _count_row(f"Remote: verify {model.stem}, weights included", _megabytes(usage), "MB", 25)

        run = partial(conform, "stub", ops=_OPERATIONS, examples=2, findings_dir=bench.scratch / "findings")
        times = [(once(partial(run, remote="local")), once(run)) for _ in range(2)]
        there, here = map(min, zip(*times))
        yield cost_row("Remote: conform, three operations", there, "locally", here, 2)
