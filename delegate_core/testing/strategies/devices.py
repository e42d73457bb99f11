"""Accelerators that refuse things at random, as profiles of the stub driver."""

from __future__ import annotations

import numpy as np
from hypothesis import strategies as st

from nnapi_py.codes import LATEST_FEATURE_LEVEL, OperandCode
from stub_driver import Device, Profile
from stub_driver.vendor import operation_names

from ...graph import Graph
from ..case import Case

#: The types that a device may lack, for one operation or for all.
_OPTIONAL_TYPES = ("FLOAT32", "INT32", "BOOL8", "QUANT8_ASYMM", "QUANT8_ASYMM_SIGNED", "QUANT16_SYMM")


def _profile(seed: int, percent: int, level: int, constant_weights: bool, lacking: str | None) -> Profile:
    """Each operation has one chance to be missing, and one to lack a type. Both grow with `percent`."""
    rng = np.random.default_rng(seed)
    types = [code.name for code in OperandCode if code.name.startswith("TENSOR_")]
    excluded, limited = [], {}
    for name in sorted(operation_names().values()):
        missing, partial = rng.integers(100, size=2) < percent
        lost = f"TENSOR_{rng.choice(_OPTIONAL_TYPES)}"
        if missing:
            excluded.append(name)
        elif partial:
            limited[name] = [each for each in types if each != lost]
    device = Device(
        feature_level=level,
        excluded_operations=excluded,
        operation_types=limited,
        tensor_types=[each for each in types if each != f"TENSOR_{lacking}"] if lacking else None,
        constant_weights=constant_weights,
    )
    return Profile("random", devices=[device])


def devices() -> st.SearchStrategy[Profile]:
    """Profiles of one accelerator that lacks some operations and types. They shrink to one that lacks none.

    It may also have a low feature level, or take only constant weights.
    """
    latest = LATEST_FEATURE_LEVEL
    return st.builds(
        _profile,
        st.integers(0, 2**20),
        st.sampled_from([0, 10, 10, 20, 20, 35, 50]),
        st.sampled_from([latest] * 6 + list(range(latest - 1, 0, -1))),
        st.booleans(),
        st.sampled_from([None] * 6 + ["QUANT8_ASYMM_SIGNED", "QUANT8_SYMM_PER_CHANNEL", "FLOAT32", "BOOL8"]),
    )


def on_devices(
    cases: st.SearchStrategy[Case | Graph], profiles: st.SearchStrategy[Profile] | None = None
) -> st.SearchStrategy[Case]:
    """`cases`, each with a profile of the stub to run on. The default is one of `devices()`."""
    return st.builds(_with_profile, cases, devices() if profiles is None else profiles)


def _with_profile(case: Case | Graph, profile: Profile) -> Case:
    return (case if isinstance(case, Case) else Case.of(case))._replace(profile=profile)
