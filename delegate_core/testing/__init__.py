"""Property-based testing for op mappings. It needs the `testing` extra and a TFLite runtime."""

from ..agreement import Tolerance
from .case import Case
from .delegated import check_agreement
from .expected import CannotRun
from .invariants import (
    cache_keys,
    check_cache_key,
    check_feature_level,
    check_invariants,
    check_operands,
    check_partitions,
    check_refusals,
    check_round_trip,
)
from .mapping_check import NothingTested, Summary, check_mapping, check_on_devices
from .searching import CheckFailed, search
from .strategies import (
    OPS,
    Draft,
    builtin_nodes,
    cases,
    custom_nodes,
    devices,
    graphs,
    matching,
    nodes,
    on_devices,
)

__all__ = [
    "OPS",
    "CannotRun",
    "Case",
    "CheckFailed",
    "Draft",
    "NothingTested",
    "Summary",
    "Tolerance",
    "builtin_nodes",
    "cache_keys",
    "cases",
    "check_agreement",
    "check_cache_key",
    "check_feature_level",
    "check_invariants",
    "check_mapping",
    "check_on_devices",
    "check_operands",
    "check_partitions",
    "check_refusals",
    "check_round_trip",
    "custom_nodes",
    "devices",
    "graphs",
    "matching",
    "nodes",
    "on_devices",
    "search",
]
