"""Finds a fault that shows only while inner results are hidden.

A driver can fuse nodes in ways that no plan shows, but only where their results aren't outputs, as they all
are in the node checks. So a model that is much further from the CPU than it was in those has a wrong fusion.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from ..agreement import QUANTIZED_FLOOR
from .dissection import Values
from .node_checks import Evidence, NodeChecks
from .verification import Finding

#: An error stands out if it is this many times the one with every result visible,
_FACTOR = 3
#: and, for floats, this many times the tolerance of one op.
_TOLERANCES = 10
#: How many nodes, up to the one where the error first stands out, are tried as the fusion.
_WIDTHS = 2, 4, 8, 16, 32, 64


class FusionSearch:
    """Runs nodes with their inner results hidden, after `checks` has found each of them right."""

    def __init__(self, checks: NodeChecks) -> None:
        self._checks, self._model = checks, checks.model
        #: Each result's error in the node checks.
        self._drift = {
            index: result.accumulated.error
            for result in checks.results
            if result.accumulated
            for index in self._model.results([result.node])
        }

    def stands_out(self, ours: Values, theirs: Values) -> bool:
        """Whether any of `ours` is much further from the CPU's value than it was in the node checks."""
        return any(
            self._error(index, ours, theirs) > max(self._floor(index), _FACTOR * self._drift[index])
            for index in ours.keys() & self._drift.keys()
        )

    def find(self) -> Evidence | None:
        """The node that ends the shortest wrong run of nodes, if a short run is wrong."""
        nodes = self._model.running
        end = 1 + bisect_left(range(len(nodes) - 1), True, key=lambda last: self._is_wrong(nodes[: last + 1]))
        for width in _WIDTHS:
            start = 0 if self._model.is_indivisible else max(end - width, 0)
            run, values = nodes[start:end], self._checks.given
            if start:
                before = self._model.cut(nodes[:start], self._model.live_after(nodes[:start]))
                values = values | before.values(self._checks.reference(before, values).first())
            if finding := self.fused_mismatch(run, values):
                return Evidence(run[-1], finding, run, values | self._inner_values(run, values))
            if not start:
                break
        return None

    def fused_mismatch(self, nodes: Sequence[int], values: Values) -> Finding | None:
        """How the last of some nodes is wrong only while the results of the others are hidden."""
        checks, shown = self._checks, self._model.results(nodes[-1:])
        parts = self._model.cut(nodes, shown, values), self._model.cut(nodes, known=values)
        if not shown:
            return None
        theirs = parts[0].values(checks.reference(parts[0], values).first())
        hidden, visible = (
            p.values(checks.tester.run(p, p.feed(values, checks.count)).outputs) for p in parts
        )
        for index in shown:
            fused, apart = self._error(index, hidden, theirs), self._error(index, visible, theirs)
            if fused > max(self._floor(index), _FACTOR * apart):
                text = f"its error is {fused:.2g}, but {apart:.2g} if the results before it are outputs too"
                return Finding("ends a divergence", text)
        return None

    def _inner_values(self, nodes: Sequence[int], values: Values) -> Values:
        part = self._model.cut(nodes, known=values)
        return part.values(self._checks.reference(part, values).first())

    def _is_wrong(self, nodes: Sequence[int]) -> bool:
        checks, part = self._checks, self._model.cut(nodes, self._model.live_after(nodes))
        if not part.outputs:
            return False
        ours = checks.tester.run(part, part.feed(checks.given, checks.count)).outputs
        return self.stands_out(part.values(ours), part.values(checks.reference(part, checks.given).first()))

    def _error(self, index: int, ours: Values, theirs: Values) -> float:
        return self._checks.distance([index], ours, theirs).error

    def _floor(self, index: int) -> float:
        is_float = self._model.main.tensors[index].dtype.startswith(("float", "complex"))
        return _TOLERANCES * self._checks.limits.tolerance.relative if is_float else QUANTIZED_FLOOR
