"""Runs hand-made nodes in a stock interpreter. NNAPI_DRIVER and NNAPI_DEVICE choose another driver."""

import os

from delegate_core import NnapiDelegate
from delegate_core.agreement import random_inputs
from delegate_core.testing import Case, check_agreement
from delegate_core.testing.delegated import open_delegate


def operations(builder, y, *inputs, level=8, backend="nnapi", **options):
    """What the last node became, after checking that all were delegated and agree with the CPU's kernels."""
    graph = builder.graph(y)
    case = Case(graph, (inputs or tuple(random_inputs(graph)[0]),))
    if backend == "nnapi" and "NNAPI_DRIVER" in os.environ:
        options.update(driver=os.environ["NNAPI_DRIVER"], accelerator_name=os.environ.get("NNAPI_DEVICE"))
    with open_delegate(backend, feature_level=level, **options) as delegate:
        report = check_agreement(case, delegate, interpreter=True)
    assert report.fully_delegated, report
    return report.nodes[-1].operations


def refusal(builder, y, level=8, **options):
    """Why the last node stays on the CPU."""
    with NnapiDelegate(driver="none", feature_level=level, **options) as delegate:
        node = delegate.plan(builder.write(y)).report.nodes[-1]
    assert node.refusal, f"{node.op} became {node.operations}"
    return node.refusal
