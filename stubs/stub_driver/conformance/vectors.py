"""Android's CTS vectors as cases. docs/testing-a-driver.md has the format of their files."""

from __future__ import annotations

import base64
import json
import lzma
import os
from pathlib import Path
from typing import Any

import numpy as np

from nnapi_py.codes import Op, OperandCode
from nnapi_py.spec import DTYPES, OMITTED, SCALAR_TYPES, Array, ChannelScales, ModelSpec, Operand, Operation

from .case import Case
from .known import GRAPHS


def vector_cases(path: str | os.PathLike[str]) -> dict[str, list[Case]]:
    """The vectors of a file, or of a folder's `*.jsonl` and `*.jsonl.xz`, by the operation in its name."""
    found = (
        sorted([*Path(path).glob("*.jsonl"), *Path(path).glob("*.jsonl.xz")])
        if os.path.isdir(path)
        else [Path(path)]
    )
    if not found:
        raise ValueError(f"{os.fspath(path)} holds no .jsonl or .jsonl.xz file")
    rows: dict[str, list[Case]] = {}
    for file in found:
        name = file.name.partition(".")[0].upper()
        try:
            cases = [vector_case(entry) for entry in read_entries(file)]
        except (LookupError, TypeError, ValueError, EOFError, lzma.LZMAError) as error:
            raise ValueError(f"{file} is not a file of vectors: {error!r}") from None
        rows.setdefault(name if name in Op.__members__ else GRAPHS, []).extend(cases)
    return rows


def read_entries(file: Path) -> list[Any]:
    """The JSON object on each line of a file."""
    data = lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()
    return [json.loads(line) for line in data.splitlines() if line.strip()]


def vector_case(entry: Any) -> Case:
    """One vector. An omitted input is None, and a scalar is an array of rank 0."""
    main = entry["main"]
    inputs, outputs = ([main["operands"][index] for index in main[side]] for side in ("inputs", "outputs"))
    spec = _spec(main, entry["referenced"])
    spec.relaxed = entry["relaxed"]
    return Case(
        spec,
        tuple(_array(operand) if operand["data"] else None for operand in inputs),  # type: ignore[misc]
        mistake="CTS expects it to fail" if entry["expect_failure"] else "",
        alternatives={},
        trials=(),
        expected=tuple(map(_array, outputs)),
        ignored=tuple(position for position, operand in enumerate(outputs) if operand.get("ignored")),
        label=entry["name"],
    )


def _spec(subgraph: Any, referenced: Any) -> ModelSpec:
    return ModelSpec(
        operands=[_operand(entry, referenced) for entry in subgraph["operands"]],
        operations=[
            Operation(Op[entry["type"]], tuple(entry["inputs"]), tuple(entry["outputs"]))
            for entry in subgraph["operations"]
        ],
        inputs=list(subgraph["inputs"]),
        outputs=list(subgraph["outputs"]),
    )


def _operand(entry: Any, referenced: Any) -> Operand:
    code = OperandCode[entry["type"]]
    value: Any = None
    channels = None
    if entry["lifetime"] == "constant":
        value = _array(entry).item() if code in SCALAR_TYPES else _array(entry)
    elif entry["lifetime"] == "omitted":
        value = OMITTED
    elif entry["lifetime"] == "subgraph":
        value = _spec(referenced[entry["subgraph"]], referenced)
    if "channel_scales" in entry:
        channels = ChannelScales(np.array(entry["channel_scales"], np.float32), entry["channel_dim"])
    scale = float(np.float32(entry["scale"]))
    return Operand(code, tuple(entry["dims"]), scale, entry["zero_point"], value, channels)


def _array(entry: Any) -> Array:
    """The operand's data. It stays flat where it doesn't fill the declared shape."""
    flat = np.frombuffer(base64.b64decode(entry["data"]), DTYPES[OperandCode[entry["type"]]])
    return flat.reshape(entry["dims"]) if flat.size == np.prod(entry["dims"]) else flat
