"""What must hold for any mappings and any model. Each check takes a case and a delegate."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from nnapi_py.codes import Op
from nnapi_py.spec import ModelSpec

from ..engine.delegates import DriverDelegate
from ..engine.report import Report
from ..graph import Graph, difference, read, write
from ..mapping.link import Segment
from ..mapping.refusal import Kind
from ..mapping.registry import Mappings
from ..runtimes import make_interpreter
from .case import Case
from .delegated import check_agreement, open_delegate
from .expected import CannotRun
from .searching import CheckFailed, Folder, search
from .strategies import graphs

_OTHER_OPTIONS = ({"allow_fp16": True}, {"execution_preference": "low_power"}, {"execution_priority": "low"})


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise CheckFailed(problem)


def _segments(graph: Graph, delegate: DriverDelegate) -> list[Segment]:
    """The NNAPI model of each partition of the primary subgraph."""
    return [segment for partition in delegate.plan(write(graph)).partitions for segment in partition.segments]


def _contents(spec: ModelSpec) -> tuple[Any, ...]:
    """A model as nested tuples, which `difference` can compare."""
    operands = (
        o._replace(value=_contents(o.value)) if isinstance(o.value, ModelSpec) else o for o in spec.operands
    )
    return tuple(operands), tuple(spec.operations), tuple(spec.inputs), tuple(spec.outputs), spec.relaxed


def _models(graph: Graph, delegate: DriverDelegate) -> tuple[Any, ...]:
    return tuple(_contents(segment.spec) for segment in _segments(graph, delegate) if segment.computes)


def check_refusals(case: Case, delegate: DriverDelegate) -> None:
    """A refusal has a kind and a reason, and the models are just as if its node had never been tried."""
    refused = delegate.plan(write(case.graph)).report.subgraphs[0].refused
    for node in refused:
        explained = node.refusal and isinstance(node.refusal.kind, Kind) and node.refusal.reason.strip()
        _require(explained, f"node {node.index} ({node.op}) is refused with no kind or no reason")
    tried = [node.index for node in refused if node.refusal and node.refusal.kind < Kind.SKIPPED]
    if tried:
        with delegate.replace(skip_nodes={*delegate.options.skip_nodes, *tried}) as skipping:
            found = difference(_models(case.graph, delegate), _models(case.graph, skipping))
        _require(found is None, f"refusing nodes {tried} leaves something behind: partition {found}")


def check_operands(case: Case, delegate: DriverDelegate) -> None:
    """Each tensor has one operand for each representation, and each operand gets its value exactly once."""
    for segment in _segments(case.graph, delegate):
        spec = segment.spec
        sources = Counter([*spec.inputs, *(index for step in spec.operations for index in step.outputs)])
        sources.update(index for index, operand in enumerate(spec.operands) if operand.value is not None)
        for index in range(len(spec.operands)):
            _require(sources[index] == 1, f"operand {index} gets its value {sources[index]} times")
        for representation, count in Counter(_representations(segment)).items():
            _require(count == 1, f"there are {count} operands for {representation[0]}")


def _representations(segment: Segment) -> Iterator[tuple[Any, ...]]:
    """For each operand that stands for a tensor: which one, and in what form."""
    operands = segment.spec.operands
    for port in segment.inputs:
        yield f"the input {port.tensor.name!r}", port.slot, port.operand.storage
    for operand in operands:
        if operand.name and isinstance(operand.value, np.ndarray):
            yield f"the constant {operand.name!r}", operand.storage, operand.value.tobytes()
    for code, inputs, outputs in segment.spec.operations:
        if code == Op.RESHAPE:
            yield (f"operand {inputs[0]} in shape {list(operands[outputs[0]].shape)}",)


def check_feature_level(case: Case, delegate: DriverDelegate) -> None:
    """Nothing above the target feature level is emitted."""
    target = delegate._driver.target
    for spec in delegate.plan(write(case.graph)).specs():
        level = target.table.feature_level(spec)
        _require(
            level <= target.level, f"a partition needs feature level {level}; the target has {target.level}"
        )


def check_partitions(case: Case, delegate: DriverDelegate) -> None:
    """Partitions cover the chosen nodes, are acyclic, respect the limits and equal the interpreter's."""
    model, options = write(case.graph), delegate.options
    report = delegate.plan(model).report
    partitions = [partition.nodes for partition in report.partitions]
    members = sorted((node, place) for place, nodes in enumerate(partitions) for node in nodes)
    chosen = [(node.index, node.partition) for node in report.nodes if node.refusal is None]
    _require(
        members == chosen, f"partitions {partitions} are not the chosen nodes {[node for node, _ in chosen]}"
    )
    _require(_is_acyclic(case.graph, report), f"partitions {partitions} depend on each other in a cycle")
    most, least = options.max_delegated_partitions or len(partitions), options.min_nodes_per_partition
    _require(len(partitions) <= most, f"there are {len(partitions)} partitions, and the limit is {most}")
    _require(all(len(nodes) >= least for nodes in partitions), f"one of {partitions} has under {least} nodes")
    if case.reference and not report.fully_delegated:
        return  # no interpreter can load it
    interpreter = make_interpreter(model, delegates=[delegate])
    live = [partition.nodes for partition in delegate.report.partitions]
    kernels = sum(detail["op_name"] == "DELEGATE" for detail in interpreter._get_ops_details())
    _require(live == partitions, f"the interpreter's partitions are {live}, and the plan's are {partitions}")
    _require(kernels == len(live), f"the interpreter made {kernels} kernels for the partitions {live}")


def _is_acyclic(graph: Graph, report: Report) -> bool:
    nodes = graph.subgraphs[0].nodes
    units = [node.partition if node.refusal is None else -1 - node.index for node in report.nodes]
    writers = {index: unit for node, unit in zip(nodes, units) for index in node.outputs}
    sorter: graphlib.TopologicalSorter[int | None] = graphlib.TopologicalSorter()
    for node, unit in zip(nodes, units):
        sorter.add(unit, *{writers.get(index, unit) for index in node.inputs} - {unit})
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return False
    return True


def check_round_trip(case: Case, delegate: DriverDelegate | None = None) -> None:
    """Writing a graph and reading it back gives the same graph."""
    found = difference(case.graph, read(write(case.graph)))
    _require(found is None, f"written and read back, the graph differs at {found}")


def cache_keys(graph: Graph, delegate: DriverDelegate) -> list[bytes]:
    """The key under which each partition of the primary subgraph is cached."""
    return [
        delegate._driver.cache_key(segment.spec) for segment in _segments(graph, delegate) if segment.computes
    ]


def check_cache_key(case: Case, delegate: DriverDelegate) -> None:
    """The cache key is repeatable, and changes with each weight, fused activation and delegate option."""
    keys, models = cache_keys(case.graph, delegate), _models(case.graph, delegate)
    _require(cache_keys(case.graph, delegate) == keys, "the same model has two cache keys")
    for change, graph in _neighbours(case.graph):
        if cache_keys(graph, delegate) == keys:  # which is right only if the driver would see no change
            _require(difference(_models(graph, delegate), models) is None, f"the cache key ignores {change}")
    for changes in (*_OTHER_OPTIONS, {"model_token": f"{delegate.options.model_token}+"}):
        with delegate.replace(**changes) as other:
            if any(getattr(delegate.options, name) != value for name, value in changes.items()):
                _require(
                    set(cache_keys(case.graph, other)).isdisjoint(keys), f"the cache key ignores {changes}"
                )


def _neighbours(graph: Graph) -> Iterator[tuple[str, Graph]]:
    """Graphs that differ from `graph` in one bit of one weight, or in one option."""
    main, *others = graph.subgraphs
    for index, tensor in enumerate(main.tensors):
        if tensor.data is not None and tensor.data.size and (tensor.quantized or "float" in tensor.dtype):
            data = tensor.data.copy()
            data.reshape(-1).view(np.uint8)[-data.itemsize] ^= 1
            tensors = (*main.tensors[:index], tensor._replace(data=data), *main.tensors[index + 1 :])
            yield f"the weights {tensor.name!r}", Graph((main._replace(tensors=tensors), *others))
    for index, node in enumerate(main.nodes):
        if node.options.get("fused_activation_function") == "RELU":
            changed = node._replace(options={**node.options, "fused_activation_function": "RELU6"})
            nodes = (*main.nodes[:index], changed, *main.nodes[index + 1 :])
            yield f"the activation of node {index}", Graph((main._replace(nodes=nodes), *others))


STRUCTURAL_CHECKS = (
    check_round_trip,
    check_refusals,
    check_operands,
    check_feature_level,
    check_partitions,
    check_cache_key,
)


def check_invariants(
    strategy: SearchStrategy[Case | Graph] | None = None,
    mappings: Mappings | None = None,
    *,
    backend: str = "nnapi",
    driver: Any = "stub",
    examples: int = 50,
    seed: int = 0,
    save_to: Folder | None = None,
    journal: Folder | None = None,
    **options: Any,
) -> int:
    """Hold each case, by default of `graphs()`, to every invariant. Return how many nodes were delegated.

    Results are checked both in a `Session` and in a stock `Interpreter`. The arguments are `check_mapping`'s.
    """
    delegated = 0
    with open_delegate(backend, driver, mappings=mappings, **options) as delegate:

        def check(case: Case) -> None:
            nonlocal delegated
            try:
                delegated += check_agreement(case, delegate).delegated
            except CannotRun:
                return
            check_agreement(case, delegate, interpreter=True)
            for invariant in STRUCTURAL_CHECKS:
                invariant(case, delegate)

        strategy = graphs() if strategy is None else strategy
        search(strategy, check, name="graph", examples=examples, seed=seed, save_to=save_to, journal=journal)
    _require(delegated, "nothing was delegated, so nothing was tested")
    return delegated
