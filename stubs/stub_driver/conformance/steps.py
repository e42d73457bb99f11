"""What a trial does to a driver, as data. `Performer` does it in Python, and `c_program` prints it as C.

A step that makes an object also stands for that object in later steps.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from nnapi_py.codes import CACHE_TOKEN_SIZE, MAX_COPIED_VALUE_SIZE
from nnapi_py.spec import Array, ModelSpec

from .buffers import FILL, Layout, Place
from .samples import Sample


class Mode(enum.Enum):
    """The ways to start an execution."""

    SYNCHRONOUS = enum.auto()
    ASYNCHRONOUS = enum.auto()
    FENCED = enum.auto()


class Check(enum.Enum):
    """What is asked of an execution's results."""

    #: Nothing yet. They are kept as the sample's first.
    KEEP = enum.auto()
    #: No element is unwritten in both runs, the bytes are the first's, and they agree with the reference.
    CONFIRM = enum.auto()
    #: The bytes are the first's. If there is no first, they agree with the reference and become it.
    SAME = enum.auto()
    #: They agree with the reference. For whatever may make a driver choose another kernel.
    CLOSE = enum.auto()


class Step:
    """The base of every step."""


@dataclass(eq=False)
class Build(Step):
    """A model. Its large constants lie in `place`, or else stay in their arrays.

    With `scratch`, the small ones pass through one buffer, which is overwritten after each call.
    If the model is `optional` and the device doesn't support it, the trial ends there.
    """

    spec: ModelSpec
    place: Place | None = None
    scratch: bool = False
    optional: bool = False

    @property
    def weights(self) -> dict[int, Array]:
        """The constants that the driver does not copy, by operand."""
        values = ((index, operand.value) for index, operand in enumerate(self.spec.operands))
        return {
            index: value for index, value in values if getattr(value, "nbytes", 0) > MAX_COPIED_VALUE_SIZE
        }


@dataclass(eq=False)
class Compile(Step):
    """A compilation. With a `token` it uses the trial's cache. A `restored` one is stored and read back."""

    model: Build
    preference: int | None = None
    priority: int | None = None
    token: bytes | None = None
    restored: bool = False


@dataclass(eq=False)
class OpenBurst(Step):
    """A burst."""

    compilation: Compile


@dataclass(eq=False)
class Allocate(Step):
    """Buffers that hold a sample's inputs, and `fill` elsewhere. The device's own need a `compilation`."""

    sample: Sample
    place: Place = Place.ALIGNED
    fill: int = FILL
    compilation: Compile | None = None

    @property
    def layout(self) -> Layout:
        """Where each buffer lies."""
        return Layout.of(self.sample.inputs, self.sample.expected, self.place)


@dataclass(eq=False)
class Write(Step):
    """Puts another sample's inputs, of the same shapes, into buffers."""

    buffers: Allocate
    sample: Sample


@dataclass(eq=False)
class Bind(Step):
    """An execution with its buffers set, the last output first if `backwards`."""

    compilation: Compile
    buffers: Allocate
    reusable: bool = False
    timed: bool = False
    backwards: bool = False


@dataclass(eq=False)
class Start(Step):
    """Computes, or starts to. A fenced execution may wait for `after` to end.

    With `late` it waits for a fence, which is signalled a moment later, when that write has been done.
    """

    execution: Bind
    mode: Mode = Mode.SYNCHRONOUS
    burst: OpenBurst | None = None
    after: Bind | None = None
    late: Write | None = None


@dataclass(eq=False)
class Finish(Step):
    """Waits for an execution, and checks its guards, its shapes and its results."""

    execution: Bind
    check: Check = Check.SAME


@dataclass(eq=False)
class Free(Step):
    """Frees what a step made."""

    made: Step


@dataclass(eq=False)
class Repeat(Step):
    """The steps, many times over."""

    times: int
    steps: Sequence[Step]


@dataclass(eq=False)
class Watch(Step):
    """The steps, over and over. What the process holds must not grow with each round."""

    steps: Sequence[Step]


@dataclass(eq=False)
class Together(Step):
    """Each list of steps in a thread of its own. They have equally many `Start`s, and meet before each."""

    threads: Sequence[Sequence[Step]]


def token(changed: int | None = None) -> bytes:
    """A cache token. All of them differ from the first in at most the one byte at `changed`.

    Most bytes are 0, which ends a token that a driver takes for a string.
    """
    return bytes(1 if at in (1, changed) else 0 for at in range(CACHE_TOKEN_SIZE))
