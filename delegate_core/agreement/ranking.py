"""Detections and other top-k results, whose rows may come in any order when scores nearly tie."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnapi_py.spec import Array

from ..graph.model import Subgraph

_RANKING = frozenset(
    {"TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TFLite_Detection_PostProcess"}
)
#: Ops that mix rows, so that their results no longer follow a ranking.
_MIXING = frozenset({"BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SUM", "MEAN"})
#: Matching compares every pair of rows, so longer lists stay in their order.
_MOST_ROWS = 2048


def ranked_outputs(subgraph: Subgraph) -> list[list[int]]:
    """Groups of outputs, by position, whose rows are in the order that one ranking op gave them."""
    ranked_by: dict[int, int] = {}
    for position, node in enumerate(subgraph.nodes):
        sources = [ranked_by[index] for index in node.inputs if index in ranked_by]
        if node.op in _RANKING or (sources and node.op not in _MIXING):
            ranked_by |= dict.fromkeys(node.outputs, position if node.op in _RANKING else max(sources))
    groups: dict[int, list[int]] = {}
    for position, index in enumerate(subgraph.outputs):
        if index in ranked_by:
            groups.setdefault(ranked_by[index], []).append(position)
    return list(groups.values())


def without_unused_detections(subgraph: Subgraph, outputs: Sequence[Array]) -> list[Array]:
    """The outputs with zeros in the rows past the count of detections, which TFLite leaves unwritten."""
    result = list(outputs)
    for node in subgraph.nodes:
        if node.op == "TFLite_Detection_PostProcess" and node.outputs[-1] in subgraph.outputs:
            count = outputs[subgraph.outputs.index(node.outputs[-1])].reshape(-1, 1)
            for position, index in enumerate(subgraph.outputs):
                if index in node.outputs[:-1]:
                    table = result[position] = outputs[position].copy()
                    table[np.broadcast_to(np.arange(table.shape[1]) >= count, table.shape[:2])] = 0
    return result


def in_order_of(actual: Sequence[Array], expected: Sequence[Array], group: Sequence[int]) -> list[Array]:
    """`actual`, with the rows of the outputs in `group` moved together to where they best match `expected`.

    The outputs are [rows], [batch, rows] or [batch, rows, ...]. One without those rows, as a count is, stays.
    """
    result = list(actual)
    leading = max((expected[position].shape[:2] for position in group), key=lambda s: (len(s), s), default=())
    members = [p for p in group if expected[p].shape[:2] == leading and actual[p].shape == expected[p].shape]
    if not (members and leading and all(expected[p].size for p in members)) or leading[-1] > _MOST_ROWS:
        return result
    shape = (*(1, *leading)[-2:], -1)
    ours, theirs = ([arrays[p].reshape(shape) for p in members] for arrays in (actual, expected))
    orders = [_match([a[item] for a in ours], [b[item] for b in theirs]) for item in range(shape[0])]
    for position, rows in zip(members, ours):
        moved = np.take_along_axis(rows, np.array(orders)[..., None], 1)
        result[position] = moved.reshape(actual[position].shape)
    return result


def _match(ours: Sequence[Array], theirs: Sequence[Array]) -> Array:
    """For each of their rows, the one of ours that goes with it. The closest pairs are made first."""
    got, wanted = (
        np.nan_to_num(np.hstack(arrays).astype(np.float64), posinf=0, neginf=0) for arrays in (ours, theirs)
    )
    scale = np.sqrt(np.mean(wanted**2, axis=0)) + 1e-12
    costs = np.array([np.abs((got - row) / scale).sum(axis=1) for row in wanted])
    order, taken = np.full(len(wanted), -1), set[int]()
    for flat in np.argsort(costs, axis=None, kind="stable").tolist():
        row, candidate = divmod(flat, len(got))
        if order[row] < 0 and candidate not in taken:
            order[row] = candidate
            taken.add(candidate)
            if len(taken) == len(order):
                break
    return order
