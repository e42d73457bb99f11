"""Groups the nodes of a report that have the same thing said about them."""

from __future__ import annotations

import re
from collections.abc import Hashable

from ..graph import ABSENT, Node, Subgraph

_QUOTED = re.compile(r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d.]*(?:e[-+]?\d+)?")
#: A quoted text that is longer than this, and is not one of the node's own tensors, is cut short.
_LONGEST_QUOTE = 40


def without_names(text: str, node: Node, subgraph: Subgraph) -> str:
    """A remark on a node, with "input 1" and the like in place of its tensors' long names."""
    roles = {
        repr(subgraph.tensors[index].name): f"{side} {position}"
        for side, indexes in (("output", node.outputs), ("input", node.inputs))
        for position, index in enumerate(indexes)
        if index != ABSENT
    }

    def shorten(found: re.Match[str]) -> str:
        quote = found[0]
        return roles.get(
            quote, quote if len(quote) <= _LONGEST_QUOTE else f"{quote[:_LONGEST_QUOTE]}...{quote[0]}"
        )

    return _QUOTED.sub(shorten, text)


def gist(text: str) -> Hashable:
    """What remarks have in common if they differ only in their numbers and names."""
    return _NUMBER.sub("#", _QUOTED.sub("''", text))
