"""A case as a C99 program that needs only the driver. It makes the calls that the case's trials make."""

from __future__ import annotations

import importlib
import math
import textwrap
from collections.abc import Iterable
from importlib.resources import files

from nnapi_py.c_source import Printer, array_literal, comment, string_literal
from nnapi_py.codes import Op, Result
from nnapi_py.spec import ModelSpec

from . import usage
from .buffers import Layout
from .case import Case
from .performer import LATE_SECONDS
from .properties import trials_of
from .reference import (
    LEAN_VALUES,
    MOST_LEAN,
    ROUNDING,
    SAMPLING,
    UNORDERED,
    Tolerances,
    is_off_by_steps,
    margin,
    specified,
    writer,
)
from .samples import Sample
from .sequences import EXTRA_CALLS, When
from .steps import (
    Allocate,
    Bind,
    Build,
    Compile,
    Finish,
    Free,
    OpenBurst,
    Repeat,
    Start,
    Step,
    Together,
    Watch,
    Write,
)
from .target import DriverInfo
from .trials import TRIALS, Setup

#: The C type of what each kind of step makes. `steps.c` has a function `free_TYPE` for each.
_TYPES = {Build: "model", Compile: "compilation", OpenBurst: "burst", Allocate: "buffers", Bind: "execution"}
_INSTRUCTIONS = """cc THIS.c -ldl -lm && ./a.out [LIBRARY [DEVICE]]
It exits with 1 while the fault lasts, with 0 once it is fixed, and with 2 if it can't try.
What it does is in the function "reproduce", at the end."""


def c_program(case: Case | None, found: str, info: DriverInfo, tolerances: Tolerances, timeout: float) -> str:
    """The program's text. `found` describes the fault. With no case, it only loads the driver."""
    program = _Source(importlib.import_module(f"{info.backend}_py.c_source").Printer(), tolerances)
    body = program.body(case, info) if case else []
    settings = {
        "DEVICE_NAME": string_literal(info.device) if info.device else "NULL",
        "TIMEOUT": math.ceil(timeout),
        "LATE_SECONDS": LATE_SECONDS,
        "LEAN_VALUES": LEAN_VALUES,
        "MOST_LEAN": MOST_LEAN,
        "SAMPLING": 1.5 * SAMPLING,  # between two sets of samples, not one and its distribution
        "WARM_UP": usage.WARM_UP,
        "WINDOWS": ", ".join(map(str, usage.WINDOWS)),
        "LEAKS": ", ".join(f'{{"{name}", {rate}, {total}}}' for name, (rate, total) in usage.LEAKS.items()),
        "THREADS": int(program.has_threads),
        "NEURON": int(info.backend == "neuron"),
    }
    parts = [
        *map(comment, [*textwrap.wrap(found, 110), *_INSTRUCTIONS.splitlines()]),
        "#define _GNU_SOURCE",
        *(f"#define {name} {value}" for name, value in settings.items()),
        program.printer.runtime(),
        _shipped("steps.c"),
        *program.definitions,
        _function("reproduce", body),
    ]
    return "\n".join(parts)


def _shipped(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


def _function(name: str, lines: Iterable[str]) -> str:
    body = "".join(f"    {line}\n" for line in ["(void)nn;", *lines, "return 0;"])
    return f"static int {name}(nn_library *nn) {{\n{body}}}\n"


class _Source:
    """Turns steps into statements, and gathers the definitions that those need."""

    def __init__(self, printer: Printer, tolerances: Tolerances) -> None:
        self.printer, self._tolerances = printer, tolerances
        self.definitions: list[str] = []
        self.has_threads = False
        #: By id. Each thing is held, so that no other gets its id.
        self._names: dict[int, tuple[str, object]] = {}

    def body(self, case: Case, info: DriverInfo) -> list[str]:
        """The statements that try a case."""
        if case.mistake:
            inputs = self.printer.tensors(case.inputs)
            return [f"NN_CHECK(expect_rejection(nn, &{self._model(case.spec)}, {inputs}));"]
        setup = Setup(case, info.abilities)
        if case.calls:
            return self._walk(setup, info)
        lines = self._statements([setup.model, setup.compilation, *setup.first_runs()])
        for name in trials_of(case, info.abilities):
            trial = self._subroutine("trial", TRIALS[name].steps(setup))
            lines.append(f"NN_CHECK(try(nn, {string_literal(name)}, {trial}));")
        return lines

    def _walk(self, setup: Setup, info: DriverInfo) -> list[str]:
        """Defines the macro at each point of `walk.c` as the calls that are made there."""
        for when in When:
            made = []
            for name in (name for name in setup.case.calls if EXTRA_CALLS[name].when is when):
                call = EXTRA_CALLS[name]
                wanted = 0 if not call.result else Result[call.result] if info.backend == "nnapi" else -1
                check = f"NN_CHECK(expect(nn, {string_literal(name)}, {call.in_c}, {wanted:d}));"
                made.append(f"if (nn->{call.needs}) {check}" if call.needs else check)
            self.definitions.append(" \\\n    ".join([f"#define AT_{when.name}", *made]))
        self.definitions.append(_shipped("walk.c"))
        sample = setup.sample
        layout = _layout(Layout.of(sample.inputs, sample.expected))
        return [f"NN_CHECK(walk(nn, &{self._sample(sample)}, {layout}));"]

    def _name(self, thing: object, kind: str) -> tuple[str, bool]:
        """A thing's name in C, and whether it is new."""
        is_new = id(thing) not in self._names
        return self._names.setdefault(id(thing), (f"{kind}{len(self._names)}", thing))[0], is_new

    def _model(self, spec: ModelSpec) -> str:
        name, is_new = self._name(spec, "tables")
        if is_new:
            self.definitions.append(self.printer.model(spec, name))
        return name

    def _sample(self, sample: Sample) -> str:
        name, is_new = self._name(sample, "sample")
        if is_new:
            case, margins, rules = sample.case, [], ""
            for position, expected in enumerate(sample.expected):
                allowed = margin(case, position, expected, self._tolerances)
                is_judged = sample.judged and position in specified(case) and math.isfinite(allowed.atol)
                margins.append(allowed if is_judged else None)
                code = writer(case.spec, position).code
                rules += (
                    "-" if position not in specified(case)
                    else "d" if code == Op.RANDOM_MULTINOMIAL
                    else "u" if code in UNORDERED
                    else "e" if not is_off_by_steps(case, expected, allowed)
                    else "r" if code in ROUNDING
                    else "s"
                )  # fmt: skip
            tensors = self.printer.tensors(sample.inputs), self.printer.tensors(sample.expected, margins)
            fields = f"&{self._model(case.spec)}", *tensors, f'"{rules}"', "NULL"
            self.definitions.append(f"static sample {name} = {{\n  " + ",\n  ".join(fields) + "};\n")
        return name

    def _object(self, step: Step | None) -> str:
        """A pointer to what a step makes."""
        if step is None:
            return "NULL"
        name, is_new = self._name(step, _TYPES[type(step)])
        if is_new:
            self.definitions.append(f"static {_TYPES[type(step)]}_t {name};")
        return f"&{name}"

    def _subroutine(self, kind: str, steps: Iterable[Step]) -> str:
        text = self._statements(steps)
        name, _ = self._name(text, kind)
        self.definitions.append(_function(name, text))
        return name

    def _statements(self, steps: Iterable[Step]) -> list[str]:
        calls = (self._call(step) for step in steps)
        return [f"NN_CHECK({function}(nn, {', '.join(map(_argument, rest))}));" for function, *rest in calls]

    def _call(self, step: Step) -> tuple[object, ...]:
        """The function of `steps.c` that does a step, and its arguments."""
        made = self._object
        match step:
            case Build(spec, place, scratch, optional):
                weights = _layout(Layout.of([*step.weights.values()], (), place)) if place else None
                return "build", made(step), f"&{self._model(spec)}", weights, scratch, optional
            case Compile(model, preference, priority, token, restored):
                options = (-1 if number is None else int(number) for number in (preference, priority))
                return "compile", made(step), made(model), *options, token and array_literal(token), restored
            case OpenBurst(compilation):
                return "open_burst", made(step), made(compilation)
            case Allocate(sample, _, fill, compilation):
                return (
                    "allocate",
                    made(step),
                    f"&{self._sample(sample)}",
                    _layout(step.layout),
                    hex(fill),
                    made(compilation),
                )
            case Write(buffers, sample):
                return "put", made(buffers), f"&{self._sample(sample)}", "FILL"
            case Bind(compilation, buffers, reusable, timed, backwards):
                return (
                    "bind_buffers",
                    made(step),
                    made(compilation),
                    made(buffers),
                    reusable,
                    timed,
                    backwards,
                )
            case Start(execution, late=Write(_, sample)):
                self.has_threads = True
                return "start_late", made(execution), f"&{self._sample(sample)}"
            case Start(execution, mode, burst, after):
                return "start", made(execution), mode.name, made(burst), made(after)
            case Finish(execution, check):
                return "finish", made(execution), check.name
            case Free(other):
                return f"free_{_TYPES[type(other)]}", made(other)
            case Repeat(times, steps):
                return "repeat", times, self._subroutine("round", steps)
            case Watch(steps):
                return "watch", self._subroutine("round", steps)
            case Together(threads):
                self.has_threads = True
                listed = ", ".join(self._subroutine("thread", steps) for steps in threads)
                return "together", len(threads), f"(routine *const[]){{{listed}}}"
        raise TypeError(step)


def _argument(value: object) -> str:
    return "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _layout(layout: Layout) -> str:
    """An argument for a `const layout_t *`."""
    spans = ", ".join(f"{{{span.block}, {span.start}, {span.length}}}" for span in layout.spans)
    sizes = ", ".join(map(str, layout.blocks))
    counts = f"{len(layout.blocks)}, {len(layout.spans)}, {layout.inputs}"
    return f"&(layout_t){{{layout.place.name}, {counts}, (size_t[]){{{sizes}}}, (span_t[]){{{spans}}}}}"
