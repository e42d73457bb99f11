"""The conformance suite as pytest tests: `pytest --pyargs stub_driver.conformance --nnapi-driver PATH`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from .known import COMBINED
from .variants import Variant, named_operations

if TYPE_CHECKING:
    from .results import Row
    from .suite import Suite


@pytest.fixture(scope="module")
def passing(nnapi_suite: Suite) -> list[Variant]:
    """What graphs are made of. Each xdist worker finds out for itself."""
    return nnapi_suite.passing_variants()


def _judge(row: Row) -> None:
    for finding in row.findings:
        lines = str(finding), finding.output, f"To reproduce it: python {finding.script}"
        pytest.fail("\n".join(filter(None, lines)), pytrace=False)
    if row.status == "known":
        pytest.xfail("a known failure")
    if row.status == "skipped":
        pytest.skip(row.note)


@pytest.mark.parametrize("name", [code.name for code in named_operations()])
def test_operation(nnapi_suite: Suite, name: str) -> None:
    _judge(nnapi_suite.operation(name))


@pytest.mark.parametrize("name", COMBINED)
def test_combined(nnapi_suite: Suite, passing: list[Variant], name: str) -> None:
    if not passing:
        pytest.fail("nothing passed: the device runs no operation correctly", pytrace=False)
    _judge(nnapi_suite.combined(name, passing))
