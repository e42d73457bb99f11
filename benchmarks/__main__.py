"""Prints every performance figure: python -m benchmarks [GROUP ...]"""

from __future__ import annotations

import argparse
import tempfile
import warnings
from pathlib import Path

from . import export, interfaces, invocation, remote, resources, start_up, throughput
from .measure import Bench

GROUPS = {
    "invocation": invocation.rows,
    "start-up": start_up.rows,
    "throughput": throughput.rows,
    "resources": resources.rows,
    "interfaces": interfaces.rows,
    "remote": remote.rows,
    "export": export.rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; default: all"
    )
    parser.add_argument(
        "--models", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "models"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {min(unknown)}")
    if not arguments.models.is_dir():
        parser.error(f"the folder of models {arguments.models} is absent; name it with --models")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.models, Path(folder))
        print("| What | Ours | Beside | Result | Target |\n| --- | ---: | --- | --- | --- |")
        for group in arguments.groups or GROUPS:
            for row in GROUPS[group](bench):
                print(row, flush=True)


main()
