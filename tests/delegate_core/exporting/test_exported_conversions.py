"""The C conversions and hash, byte for byte against the Python ones."""

import ctypes
import itertools
import subprocess

import numpy as np
import pytest

from delegate_core import NnapiDelegate, export
from delegate_core.exporting.buffers import CONVERTED_TYPES
from delegate_core.exporting.hashing import KEYS, Hash
from delegate_core.mapping.conversion import Encoding, converter, method
from support.c_programs import STRICT
from support.engine import dense

COUNT, ROOM = 1000, 8192
SCALE = float(np.float32(0.0371))
ENCODINGS = [Encoding(np.dtype(name), 1.0, 0) for name in CONVERTED_TYPES] + [
    Encoding(np.dtype(name), scale, zero_point)
    for name, scale, zero_point in [
        ("int8", SCALE, -3),
        ("uint8", SCALE, 125),
        ("uint8", 0.5, 7),
        ("int16", 0.25, 0),
        ("uint8", 1.0, 128),
    ]
]
#: Source buffers come first, all at offset 0. Destinations follow, all at `ROOM`.
HARNESS = """
#include "convert.c"
#include "hash.c"
const uint32_t hash_keys[] = {%s};
const plan_tables plan = {.buffers = (const plan_buffer[]){%s}};
const char *run(uint8_t *bytes, plan_action action, uint32_t source, uint32_t to) {
    static runtime state;
    state.arena.bytes = bytes;
    return convert(&state, &(plan_step){action, {1, &source}, {1, &to}, NULL, NULL}) ? state.nn.error : NULL;
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = export(dense(), tmp_path_factory.mktemp("export"), NnapiDelegate(driver="none")).folder
    rows = (
        f"{{{at}, {COUNT * dtype.itemsize}, {COUNT}, {CONVERTED_TYPES[dtype.name]}, {scale}, {zero}, 0, 0}}"
        for at in (0, ROOM)
        for dtype, scale, zero in ENCODINGS
    )
    (folder / "harness.c").write_text(HARNESS % (", ".join(map(hex, KEYS)), ", ".join(rows)))
    subprocess.run(
        ["cc", *STRICT, "-O2", "-shared", "-fPIC", "harness.c", "-o", "harness.so", "-lm"],
        cwd=folder,
        check=True,
    )
    found = ctypes.CDLL(str(folder / "harness.so"))
    found.run.restype, found.hash_bytes.restype = ctypes.c_char_p, ctypes.c_uint64
    return found


def samples(dtype, rng):
    """Small values that every type holds, then wider ones with ties, limits and what is not a number."""
    yield rng.integers(0, 2, COUNT).astype(dtype)
    if dtype.kind == "f":
        special = [
            np.nan,
            np.inf,
            -np.inf,
            -0.0,
            65504,
            65519.9,
            65520,
            2**-24,
            2**-25,
            3 * 2**-25,
            2049,
            2051,
        ]
        yield np.resize([*special, *np.arange(-300, 300) / 8], COUNT).astype(dtype)
        yield (rng.standard_normal(COUNT) * 10 ** rng.uniform(-9, 15, COUNT)).astype(dtype)
    elif dtype.kind != "b":
        limits = np.iinfo(dtype)
        for bits in (6, 12, 25, 62):
            yield rng.integers(
                max(limits.min, -(2**bits)), min(limits.max, 2**bits), COUNT, dtype, endpoint=True
            )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_pair_of_encodings(library):
    rng, outcomes = np.random.default_rng(0), set()
    for (first, source), (second, to) in itertools.product(enumerate(ENCODINGS), repeat=2):
        how = method(to, source)
        for values in samples(source.dtype, rng):
            if (
                to.dtype == np.int64 and source.dtype.kind == "f"
            ):  # numpy's cast of 2**63 depends on the machine
                values = np.where(values == np.inf, 0, values).astype(source.dtype)
            arena, expected = np.zeros(2 * ROOM, np.uint8), np.zeros(COUNT, to.dtype)
            arena[: values.nbytes] = values.view(np.uint8)
            action = ["copy", "flip", "exact", "round"].index(how) + 1
            error = library.run(ctypes.c_void_p(arena.ctypes.data), action, first, len(ENCODINGS) + second)
            try:
                converter(expected, to, values, source)()
            except OverflowError as overflow:
                assert error, (source, to)
                assert error.decode().split()[4:] == str(overflow).split()[4:]  # noqa: PT017
            else:
                assert error is None, (source, to)
                assert arena[ROOM : ROOM + expected.nbytes].tobytes() == expected.tobytes(), (source, to)
            outcomes.add((how, bool(error)))
    assert len(outcomes) == 5


def test_the_hash_is_the_same_in_c_and_sees_every_byte(library):
    data = np.random.default_rng(0).bytes((1 << 20) + 700)
    for size in (0, 1, 511, 512, 513, len(data)):
        in_c = library.hash_bytes(ctypes.c_uint64(0), data, ctypes.c_size_t(size))
        assert in_c == Hash().data(data[:size]).value
    flipped = [bytes(at) + bytes([bit]) + bytes(599 - at) for at in range(600) for bit in (1, 128)]
    assert len({Hash().data(each).value for each in [*flipped, bytes(600), bytes(601)]}) == 1202
