"""Writes the page of supported ops from the registry of mappings."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from ..graph.codes import BUILTIN_CODES
from .registry import Mapping, Mappings

_INTRODUCTION = """\
# Supported ops

The built-in mappings cover {builtin} builtin ops, and of custom ops {custom}. This page is generated:
`python -m delegate_core.mapping.reference > docs/supported-ops.md`.

A node is delegated if its op is listed here, its version is at most the one shown, every option outside the
listed ones has its default or can't affect the result, and the feature level has operations for its types and
shapes. The delegate's report gives the reason for each node that is not. See [coverage.md](coverage.md) for
what that comes to on real models, and [writing-a-mapping.md](writing-a-mapping.md) to add an op.

| Tensors | Support |
| --- | --- |
| float32, uint8, int8 | Level 1 on. int8 goes as uint8 below level 4, and to a device that has only that |
| Per-channel weights | Level 3 on |
| Hybrid, float16 and sparse weights | Computed in float32. int4 and int2 are widened to 8 bits |
| int32, bool | Level 3 on. Most int32 arithmetic and reshaping needs level 4 |
| int64 | Constants, arithmetic that provably fits in int32, and indexes, which are checked as they enter |
| int16 | Computed in float32, then clamped and rounded after each node. Not with `allow_fp16` |
| Strings, complex numbers | Left on the CPU |
| Rank 0, and 5 or more | Reshaped to ranks 1 to 4 |
| Shapes that depend on computed values | Left on the CPU |

An index that is out of range, or a zero divisor of integers or quantised values, is an error in TFLite. The
mappings turn each into a GATHER that is out of range, which fails the execution on a driver that checks
indexes, as Android's own does. FLOOR_DIV and FLOOR_MOD take floats only with one constant divisor that is a
power of two.

On a device without SELECT, masks are computed as the int32 numbers 0 and 1. Quantised values are compared
exactly, where TFLite takes those within 1/256 of each other to be equal.

## Forms

A mapping has several forms. When the device refuses one, it is offered the next.

| Node | Forms, in order |
| --- | --- |
| Matrix product | FULLY_CONNECTED, CONV_2D, BATCH_MATMUL, then MUL and a sum |
| Convolution, pool | Its own operation, then a slice for each position in the window, and arithmetic |
| Recurrent cell | The operation for a sequence, the one for a step, then products and arithmetic |
| Hybrid weights | 8 bits with DEQUANTIZE, the same with a MUL for the scales, then a float32 constant |
| Function of an 8-bit tensor | Its own operation, two products fitted to all 256 values, then float32 |
| Any other quantised node | Its own type, then float32 between DEQUANTIZE and QUANTIZE |

Weights behind a DEQUANTIZE node count as hybrid if they are a symmetric matrix of 16,384 elements or more
that only FULLY_CONNECTED and EMBEDDING_LOOKUP read. Others become float32 constants. A convolution whose
patches would take 2 GiB, which Android's CPU device fails on, is computed in bands. TFLite's int16 kernels
for SOFTMAX and other curves interpolate in tables, so their mappings look up the same results.

## Infinities and NaN

A node that becomes the operation of the same name gets whatever the driver does with these values. On
Android's CPU device, RELU and ELU make NaN a number, and MAXIMUM and MINIMUM give their first input if
either is NaN. NNAPI leaves the order of NaN open for ARG_MAX, TOPK_V2 and REDUCE_MAX too.

Android's ADD, SUB, MUL, DIV and matrix products clamp an infinite result to the largest finite float, as
TFLite's own do. The forms that come first avoid them where TFLite gives an infinity. Below level 3, in
BATCH_MATMUL below level 6, and on a device that lacks the operations for those forms, an infinity can
count as the largest finite float.
"""


def page(mappings: Mappings) -> str:
    """The page for a registry, as Markdown."""
    custom = [op for op in mappings if op not in BUILTIN_CODES]
    builtin = len(list(mappings)) - len(custom)
    return "\n".join(
        [_INTRODUCTION.format(builtin=builtin, custom=", ".join(custom)), *_tables(mappings), ""]
    )


def _tables(mappings: Mappings) -> Iterator[str]:
    yield "## Ops\n\n| Op | Up to version | Options honoured | Notes |\n| --- | ---: | --- | --- |"
    for op in mappings:
        common = mappings.find(op, None)
        yield from (_row(op, mapping) for mapping in common)
        for backend in ("nnapi", "neuron"):
            own = (mapping for mapping in mappings.find(op, backend) if mapping not in common)
            yield from (_row(f"{op} (first, on {backend})", mapping) for mapping in own)
    yield "\n## Patterns of several nodes\n\n| Rewrite | Ops that it may take | Notes |\n| --- | --- | --- |"
    for rewrite in sorted(mappings.rewrites, key=lambda rewrite: rewrite.name):
        yield f"| {rewrite.name} | {', '.join(sorted(set(rewrite.ops)))} | {_note(rewrite.function)} |"


def _row(op: str, mapping: Mapping) -> str:
    options = ", ".join(f"`{name}`" for name in mapping.options)
    return f"| {op} | {mapping.version} | {options} | {_note(mapping.function)} |"


def _note(function: Any) -> str:
    """The first paragraph of a docstring, as a table cell."""
    text = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
    return text.replace("|", r"\|").replace("*", r"\*")


if __name__ == "__main__":
    print(page(Mappings()), end="")
