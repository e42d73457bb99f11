"""The README of an export."""

from __future__ import annotations

import json
from importlib.resources import files

from ..engine.plan import Plan
from ..graph import Graph
from .tables import signatures_of

_LIBRARY = "## The library"


def readme(name: str, graph: Graph, plan: Plan, whole: bool) -> str:
    """Whatever comes from the model is quoted, in an indented block."""
    level = f", feature level {plan.feature_level} or later" if plan.backend == "nnapi" else ""
    facts = [f"model {json.dumps(name)}, for {plan.backend}{level}"]
    for signature, (index, *sides) in signatures_of(graph).items():
        tensors = plan.subgraphs[index].subgraph.tensors
        facts.append(f"signature {json.dumps(signature)}: {plan.report.subgraph(index).summary}")
        facts += [
            f"  {kind} {json.dumps(label)}: {tensors[i].dtype} "
            + ("of a shape that depends on values" if tensors[i].dynamic else str(list(tensors[i].shape)))
            for kind, side in zip(("input", "output"), sides)
            for label, i in zip(side.names, side.indexes)
        ]
    text = files(f"{__package__}.sources").joinpath("README.txt").read_text()
    if not whole:
        text = (
            f"{text.partition(_LIBRARY)[0]}There is no libmodel.so, since the model needs TFLite's kernels.\n"
        )
    return text.replace("$FACTS", "\n".join(f"    {line}" for line in facts), 1)
