"""Results as custom node data for Model Explorer, which draws the full graph."""

from __future__ import annotations

import math
from typing import Any

from .explain import Explanation
from .verification import Verification

_PARTITION_COLOURS = "#a8c7fa", "#a5dfc8", "#d3bdf5", "#9edbea"
_CPU_COLOUR, _FAULT_COLOUR = "#f9c784", "#f28b82"


def node_data(result: Explanation | Verification) -> dict[str, Any]:
    """Model Explorer's `GraphNodeData` for the entry's subgraph. A node's key is its first output's name.

    An explanation gives each node its partition, or -1 on the CPU. A verification gives its isolated error.
    """
    if isinstance(result, Explanation):
        results = {
            node.name: {"value": -1, "bgColor": _CPU_COLOUR}
            if node.partition is None
            else {"value": node.partition, "bgColor": _PARTITION_COLOURS[node.partition % 4]}
            for node in result.main.nodes
            if node.name
        }
        return {"results": results}
    errors = {
        node.name: {"value": _shown(node.isolated.error)}
        | ({"bgColor": _FAULT_COLOUR} if node.faulty else {})
        for node in result.nodes
        if node.name and node.isolated
    }
    gradient = [{"stop": 0, "bgColor": "#ffffff"}, {"stop": 1, "bgColor": _PARTITION_COLOURS[0]}]
    return {"results": errors, "gradient": gradient}


def _shown(error: float) -> float:
    """An error in two digits, or the viewer cuts off its exponent. JSON has no infinity."""
    return float(f"{error:.2g}") if math.isfinite(error) else 1.0
