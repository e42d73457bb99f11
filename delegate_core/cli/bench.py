"""`nnapi bench`: start-up, latency and the time in each partition, beside TFLite's CPU time."""

from __future__ import annotations

import argparse
from typing import Any

from ..tools import tables
from ..tools.bench import Benchmark, bench
from ..tools.timing import Schedule
from .delegate_flags import make_delegate
from .flags import at_least, require_driver
from .model_flags import add_model_command, add_model_flags, open_workload, say_origins, say_placement
from .terminal import FINE, print_json, print_table, progress, say

_EXAMPLES = """
    nnapi bench model.tflite
    nnapi bench model.tflite --backend neuron --num-runs 200 --num-threads 4
    nnapi bench --graph=model.tflite --nnapi_allow_fp16=true --nnapi_use_burst_mode=true
"""
STUB_TIMES = "These times are not a device's: the stub computes in numpy on this machine."
_SCHEDULE = {
    "num_runs": (1, "how many inferences to time"),
    "warmup_runs": (0, "how many to run before those"),
    "min_secs": (0.0, "go on for at least this long"),
    "max_secs": (0.0, "stop after this long, even with runs left"),
}


def add_parser(subparsers: Any) -> None:
    parser = add_model_command(subparsers, "bench", "time a model, beside TFLite's CPU kernels", _EXAMPLES)
    add_schedule_flags(parser, Schedule())
    add_model_flags(parser)
    require_driver(parser)


def add_schedule_flags(parser: argparse.ArgumentParser, defaults: Schedule) -> None:
    """A flag for each field of a schedule, and `--num-threads`."""
    for name, (least, text) in _SCHEDULE.items():
        parser.add_argument(
            "--" + name.replace("_", "-"),
            type=at_least(least),
            default=getattr(defaults, name),
            metavar="N",
            help=f"{text}; default: %(default)g",
        )
    parser.add_argument(
        "--num-threads", type=at_least(-1), default=1, metavar="N", help="for the CPU's run; default: 1"
    )


def run(args: argparse.Namespace) -> int:
    workload, schedule = open_workload(args), {name: getattr(args, name) for name in _SCHEDULE}
    delegate, threads = make_delegate(args), max(args.num_threads, 1)  # to benchmark_model, -1 is the default
    with progress("Timing") as update:
        result = bench(workload, delegate, num_threads=threads, progress=update, **schedule)
    if args.json:
        print_json(result.to_json() | {"inputs": workload.to_json()})
        return FINE
    say_placement(result.report, workload.entry.index)
    say_origins(workload)
    if result.on_stub and result.uses_delegate:
        say(STUB_TIMES, "bold yellow")
    _print(result, threads)
    return FINE


def milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _label_of_total(result: Benchmark, backend: str) -> str:
    if not result.uses_delegate:
        return "Nothing delegated: TFLite's kernels"
    label = backend if result.report.fully_delegated else f"{backend} and CPU"
    return f"{label}, all but the link" if result.remote else label


def _print(result: Benchmark, threads: int) -> None:
    starts = {
        "Cold, with an empty cache": result.cold_start_ms,
        "Warm, from the cache": result.warm_start_ms,
        "First inference": result.first_inference_ms,
    }
    print_table(["Start", ">ms"], ([name, milliseconds(value)] for name, value in starts.items()))
    label = tables.BACKENDS.get(result.report.backend, result.report.backend)
    here = ", on this machine" * bool(result.remote)
    latencies = {
        f"{label}, by the device's clock": result.device_latency if result.uses_delegate else None,
        _label_of_total(result, label) + here * (not result.uses_delegate): result.latency,
        "The link": result.link_latency if result.uses_delegate else None,
        f"TFLite CPU, {threads} thread{'s' * (threads > 1)}{here}": result.cpu_latency,
    }
    print_table(
        ["Inference, ms", ">Runs", ">Min", ">p50", ">p90", ">p99", ">Max", ">Mean"],
        ([name, found.runs, *map(milliseconds, found[1:])] for name, found in latencies.items() if found),
    )
    if result.remote:
        left = "" if result.report.fully_delegated else ", and the nodes that stay on the CPU,"
        say(f"The CPU baseline{left} ran on this workstation, not on {result.remote}.", "bold yellow")
    if result.cpu_problem:
        say(f"The CPU is not timed: {result.cpu_problem}")
    print_table(
        [">Partition", ">Nodes", ">Median ms", ">In driver", ">On hardware"],
        (
            [tables.label(subgraph, number, result.entry.index), nodes, *map(milliseconds, times)]
            for subgraph, number, nodes, *times in result.partitions
        ),
    )
