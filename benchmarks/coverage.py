"""How much of each corpus model is delegated, beside TFLite's C++ NNAPI delegate and on drivers that refuse.

python -m benchmarks.coverage [FOLDER] [--driver PATH --device NAME]
"""

from __future__ import annotations

import argparse
import csv
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import stub_driver
from delegate_core import Mappings, NnapiDelegate, NothingDelegatedWarning
from delegate_core.agreement import cpu_outputs, model_agreement, random_inputs, run_interpreter
from delegate_core.graph import read
from delegate_core.graph.codes import BUILTIN_CODES
from delegate_core.runtimes import make_interpreter

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "models"
#: Each feature level, by the number that the C++ delegate's figures give it.
LEVELS = {"27": 1, "28": 2, "29": 3, "30": 4, "1000008": 8}
#: Stub profiles, each with the folder beside the corpus and the files in it that it is measured on.
DRIVERS = (
    ("default", "modern", ["*"]),
    ("armnn", "modern", ["*"]),
    ("armnn", "models", ["*"]),
    ("int8-only", "modern", ["*_int8", "*_w4a8"]),
)


class Share(NamedTuple):
    """What a delegate leaves of one model. Compute nodes exclude those that only decode weights."""

    on_cpu: int
    partitions: int
    whole: bool
    reasons: tuple[str, ...] = ()
    agrees: bool = True
    #: Every node of the primary subgraph that is left, and every operation that reaches the driver.
    left: int = 0
    operations: int = 0


def recorded_shares(folder: Path) -> dict[int, dict[str, Share]]:
    """The C++ delegate's shares by level and model, for models that TFLite's builtin kernels can run."""
    shares: dict[int, dict[str, Share]] = {level: {} for level in LEVELS.values()}
    with (folder / "cpp-delegate-coverage.tsv").open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if "no CPU kernel" not in row["note"]:
                on_cpu = int(row["nodes"]) - int(row["weight_nodes"]) - int(row["compute_delegated"])
                share = Share(on_cpu, int(row["partitions"]), row["fully_delegated"] == "1")
                shares[LEVELS[row["level"]]][row["model"]] = share
    return shares


def measure(model: Path, levels: Iterable[int], **options: Any) -> dict[int, Share]:
    """Our share at each level in a stock interpreter, and whether the outputs agree with the CPU's."""
    graph = read(model)
    inputs = random_inputs(graph)
    expected = cpu_outputs(model, inputs)
    shares = {}
    for level in levels:
        with NnapiDelegate(feature_level=level, **options) as delegate:
            actual = run_interpreter(make_interpreter(model, delegates=[delegate]), inputs)
            main = delegate.report.subgraphs[0]
        shares[level] = Share(
            on_cpu=sum(not node.weights for node in main.refused),
            partitions=len(main.partitions),
            whole=not main.refused,
            reasons=tuple(main.reasons()),
            agrees=not any(verdict.differs for verdict in model_agreement(graph, actual, expected)),
            left=len(main.refused),
            operations=sum(len(node.operations) for each in delegate.report.subgraphs for node in each.nodes),
        )
    return shares


def _totals(shares: Iterable[Share]) -> list[int]:
    return [sum(column) for column in zip(*(share[:3] for share in shares))]


def _table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    first, *others = header
    lines = [(first, *others), ("---", *["---:"] * len(others)), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def report(folder: Path, **options: Any) -> str:
    """The tables, as Markdown."""
    theirs = recorded_shares(folder)
    latest = max(theirs)
    ours = {name: measure(folder / name, theirs, **options) for name in theirs[latest]}

    def at(level: int) -> list[Share]:
        return [shares[level] for shares in ours.values()]

    mapped = len((folder / "cpp-delegate-ops.txt").read_text().split()), len({*Mappings()} & {*BUILTIN_CODES})
    titles = "Compute nodes left on the CPU", "Partitions", "Models delegated whole"
    summary = [
        ("Builtin ops with a mapping", *mapped),
        *zip(titles, _totals(theirs[latest].values()), _totals(at(latest))),
    ]
    by_level = [
        (
            level,
            *(f"{a} / {b}" for a, b in zip(_totals(theirs[level].values()), _totals(at(level)))),
            sum(share.agrees for share in at(level)),
        )
        for level in theirs
    ]
    findings = []
    for name, shares in ours.items():
        for level, share in shares.items():
            if not share.agrees:
                findings.append(f"- Level {level}, {name}: the outputs DIFFER from the CPU's.")
            if share.on_cpu > (recorded := theirs[level][name].on_cpu):
                findings.append(f"- Level {level}, {name}: {share.on_cpu} on the CPU, against {recorded}.")
                findings += [f"  - {reason}" for reason in share.reasons]
    return "\n".join(
        [
            _table((f"{len(ours)} models at level {latest}", "C++ NNAPI delegate", "nnapi-py"), summary),
            _table(("Level (C++ / nnapi-py)", *titles, "Models that agree with the CPU"), by_level),
            *(findings or ["At no level does a model leave more on the CPU than with the C++ delegate."]),
        ]
    )


def by_driver(folder: Path) -> str:
    """How whole the models stay on stub profiles that refuse things, as Markdown."""
    rows, findings = [], []
    for profile, name, patterns in DRIVERS:
        found = (path for pattern in patterns for path in folder.with_name(name).glob(f"{pattern}.tflite"))
        with stub_driver.use_profile(profile):
            shares = {path: measure(path, [8], driver="stub")[8] for path in sorted(found) if _runs(path)}
        sums = (
            sum(getattr(share, field) for share in shares.values())
            for field in ("whole", "left", "partitions", "operations")
        )
        rows.append((profile, f"{len(shares)} of `{name}`", *sums))
        findings += [
            f"- {profile}, {path.name}: the outputs DIFFER."
            for path, share in shares.items()
            if not share.agrees
        ]
    header = "Profile", "Models", "Whole", "Nodes left", "Partitions", "Operations"
    return "\n".join([_table(header, rows), *(findings or ["Every model agrees with the CPU."])])


def _runs(model: Path) -> bool:
    """Whether TFLite has a kernel for each of a model's ops."""
    try:
        make_interpreter(model, kernels="xnnpack").allocate_tensors()
    except (RuntimeError, ValueError):
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=CORPUS, help="the models and the C++ figures")
    parser.add_argument("--driver", default="stub", help="the path of an NNAPI library")
    parser.add_argument("--device", help="the accelerator's name")
    arguments = parser.parse_args()
    if not (arguments.folder / "cpp-delegate-coverage.tsv").is_file():
        parser.error(f"{arguments.folder} has no cpp-delegate-coverage.tsv")
    warnings.simplefilter("ignore", NothingDelegatedWarning)
    print(report(arguments.folder, driver=arguments.driver, accelerator_name=arguments.device))
    if arguments.driver == "stub":
        print(f"\n{by_driver(arguments.folder)}")


if __name__ == "__main__":
    main()
