"""`nnapi bench`: start-up, latency and the time in each partition, beside TFLite's CPU time."""

from __future__ import annotations

import argparse
from typing import Any

from ..tools import tables
from ..tools.bench import Benchmark, Schedule, bench
from .delegate_flags import make_delegate
from .flags import at_least, require_driver
from .model_flags import add_model_command, add_model_flags, open_workload, say_origins, say_placement
from .terminal import FINE, print_json, print_table, progress, say

_EXAMPLES = """
    nnapi bench model.tflite
    nnapi bench model.tflite --backend neuron --num-runs 200 --num-threads 4
    nnapi bench --graph=model.tflite --nnapi_allow_fp16=true --nnapi_use_burst_mode=true
"""
_SCHEDULE = {
    "num_runs": (1, "how many inferences to time"),
    "warmup_runs": (0, "how many to run before those"),
    "min_secs": (0.0, "go on for at least this long"),
    "max_secs": (0.0, "stop after this long, even with runs left"),
}


def add_parser(subparsers: Any) -> None:
    parser = add_model_command(subparsers, "bench", "time a model, beside TFLite's CPU kernels", _EXAMPLES)
    for name, (least, text) in _SCHEDULE.items():
        parser.add_argument(
            "--" + name.replace("_", "-"),
            type=at_least(least),
            default=Schedule._field_defaults[name],
            metavar="N",
            help=f"{text}; default: %(default)g",
        )
    parser.add_argument(
        "--num-threads", type=at_least(-1), default=1, metavar="N", help="for the CPU's run; default: 1"
    )
    add_model_flags(parser)
    require_driver(parser)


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
    if result.on_stub:
        say("These times are not a device's: the stub computes in numpy on this machine.", "bold yellow")
    _print(result, threads)
    return FINE


def _ms(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _print(result: Benchmark, threads: int) -> None:
    starts = {
        "Cold, with an empty cache": result.cold_start_ms,
        "Warm, from the cache": result.warm_start_ms,
        "First inference": result.first_inference_ms,
    }
    print_table(["Start", ">ms"], ([name, _ms(value)] for name, value in starts.items()))
    latencies = {
        tables.BACKENDS[result.report.backend]: result.latency,
        f"TFLite CPU, {threads} thread{'s' * (threads > 1)}": result.cpu_latency,
    }
    print_table(
        ["Inference, ms", ">Runs", ">Min", ">p50", ">p90", ">p99", ">Max", ">Mean"],
        ([name, found.runs, *map(_ms, found[1:])] for name, found in latencies.items() if found),
    )
    if result.cpu_problem:
        say(f"The CPU is not timed: {result.cpu_problem}")
    print_table(
        [">Partition", ">Nodes", ">Median ms", ">In driver", ">On hardware"],
        (
            [tables.label(subgraph, number, result.entry.index), nodes, *map(_ms, times)]
            for subgraph, number, nodes, *times in result.partitions
        ),
    )
