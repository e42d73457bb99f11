"""Prints a plan as the tables that `sources/plan.h` declares."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nnapi_py.c_source import Printer, comment, string_literal
from nnapi_py.c_source.literals import float_literal, list_literal, rows_literal
from nnapi_py.spec_io import digest

from ..engine.actions import Convert, Execute, actions_of
from ..engine.endpoints import Arrays, endpoints
from ..engine.options import Options
from ..engine.plan import PartitionPlan, Plan, SubgraphPlan
from ..graph import Graph, Subgraph
from ..graph.codes import NUMPY_TYPES
from ..mapping.conversion import method
from .buffers import CONVERTED_TYPES, BufferTable
from .fingerprints import node_print, tensor_print
from .hashing import KEYS, Hash
from .options import options_literal

_PAGE = 4096
_WEIGHTS = r"""
/* The weights lie in the library's own file, from which a driver can map them. */
__asm__(".pushsection .rodata\n.balign 64\n"
        ".global plan_weights, plan_weights_end\n.hidden plan_weights, plan_weights_end\n"
        "plan_weights:\n.incbin \"weights.bin\"\nplan_weights_end:\n.popsection\n");
"""


def signatures_of(graph: Graph) -> dict[str, tuple[int, Arrays, Arrays]]:
    """The subgraph, inputs and outputs of each signature, the primary one first. That may be named ""."""
    names = sorted(graph.signatures, key=lambda name: graph.signatures[name].subgraph != 0)
    found = {name: endpoints(graph, name) for name in names}
    return found if names and found[names[0]][0] == 0 else {"": endpoints(graph, None), **found}


def is_whole(graph: Graph, plan: Plan) -> bool:
    """Whether every signature runs with no help from TFLite."""
    plans = [plan.subgraphs[index] for index, _, _ in signatures_of(graph).values()]
    ends = (p.subgraph.tensors[i] for p in plans for i in p.subgraph.inputs + p.subgraph.outputs)
    return not any(p.refusals for p in plans) and all(t.dtype in NUMPY_TYPES and not t.dynamic for t in ends)


class Tables:
    """`text` is plan.c. The weights that it refers to are left in the printer."""

    def __init__(self, graph: Graph, plan: Plan, options: Options, printer: Printer) -> None:
        self._plan, self._options, self._printer = plan, options, printer
        self._buffers = BufferTable(plan, printer)
        self._definitions: list[str] = []
        self._steps: list[str] = []
        subgraphs = [self._subgraph(index, stated) for index, stated in enumerate(graph.subgraphs)]
        signatures = signatures_of(graph) if is_whole(graph, plan) else {}
        rows = [self._signature(name, *ends) for name, ends in signatures.items()]
        arena_size = self._buffers.arena_size
        fields = [
            f".options = {options_literal(options, plan)}",
            f".arena_size = {arena_size + _PAGE - arena_size % _PAGE}u",
            f".weights_size = {len(printer.weights)}u",
            f".weights_hash = {Hash().data(np.frombuffer(printer.weights, np.uint8)).value:#x}u",
            f".buffer_count = {rows_literal('plan_buffer', self._buffers.rows)}",
            f".step_count = {rows_literal('plan_step', self._steps)}",
            f".subgraph_count = {rows_literal('plan_subgraph', subgraphs)}",
            f".signature_count = {rows_literal('plan_signature', rows)}",
        ]
        parts = [
            comment("The plan of one model. plan.h explains the tables. To change them, export it again."),
            '#include "plan.h"',
            _WEIGHTS,
            *self._definitions,
            f"const uint32_t hash_keys[] = {{\n{_wrapped(f'{key:#010x}' for key in KEYS.tolist())}}};\n",
            "const plan_tables plan = {\n" + "".join(f"  {field},\n" for field in fields) + "};\n",
        ]
        self.text = "\n".join(parts)

    def _subgraph(self, index: int, stated: Subgraph) -> str:
        nodes = [
            f"{comment(f'{position} {node.op}')} {{{found.hash:#x}u, {found.options:#x}u, "
            f"{string_literal(found.fields)}}}"
            for position, node in enumerate(stated.nodes)
            for found in [node_print(node)]
        ]
        tensors = [f"{{{t.hash:#x}u, {t.values:#x}u, {t.size}u}}" for t in map(tensor_print, stated.tensors)]
        planned = self._plan.subgraphs.get(index)
        inputs, partitions = [], []
        if planned is not None and planned.partitions:
            read = {i for node in stated.nodes for i in node.inputs}
            inputs = [
                f"{{{i}, {_list(tensor.shape)}, {_list(stated.tensors[i].shape)}}}"
                for i in stated.inputs
                if i in read and not (tensor := planned.subgraph.tensors[i]).dynamic
                if tensor.dtype in NUMPY_TYPES
            ]
            partitions = [self._partition(planned, partition) for partition in planned.partitions]
        tables = {"node": nodes, "tensor": tensors, "input": inputs, "partition": partitions}
        return _fields(f"subgraph {index} {stated.name}", tables=tables)

    def _partition(self, planned: SubgraphPlan, partition: PartitionPlan) -> str:
        first, tensors = len(self._steps), planned.subgraph.tensors
        for action in actions_of(partition):
            self._steps.append(self._step(planned.index, action))
        inputs = planned.values_read(partition.inputs)
        outputs = planned.values_written(partition.outputs) + [i for i in inputs if tensors[i].variable]
        edges = [
            rows_literal(
                "plan_edge",
                [
                    f"{{{i}, {self._buffers.of_tensor(planned.index, i)}, {_list(tensors[i].shape)}}}"
                    for i in side
                ],
            )
            for side in (inputs, outputs)
        ]
        lists = ",\n     ".join([_list(partition.nodes), _list(partition.outputs)])
        return f"{{{lists}, {first}, {len(self._steps) - first},\n  {edges[0]},\n  {edges[1]}}}"

    def _step(self, subgraph: int, action: Convert | Execute) -> str:
        sides = (
            (action.inputs, action.outputs) if isinstance(action, Execute) else ([action.source], [action.to])
        )
        buffers = ", ".join(_list([self._buffers.number(subgraph, each) for each in side]) for side in sides)
        if isinstance(action, Convert):
            return f"{{STEP_{_method(action).upper()}, {buffers}, NULL, NULL}}"
        name, options = f"model_{len(self._steps)}", self._options
        self._definitions.append(self._printer.model(action.spec, name))
        settings = ascii((options.cache_key, options.model_token)).encode()
        token = list_literal("uint8_t", hashlib.sha256(digest(action.spec) + settings).digest())
        return f"{{STEP_EXECUTE, {buffers}, &{name},\n     {token}}}"

    def _signature(self, name: str, index: int, inputs: Arrays, outputs: Arrays) -> str:
        tensors = self._plan.subgraphs[index].subgraph.tensors
        sides = [
            rows_literal(
                "plan_endpoint",
                [
                    f"{{{string_literal(label)}, {string_literal(tensors[i].dtype)}, "
                    f"{self._buffers.of_tensor(index, i)}, {_list(tensors[i].shape)}, "
                    f"{float_literal(tensors[i].scale)}, {tensors[i].zero_point}}}"
                    for label, i in zip(side.names, side.indexes)
                ],
            )
            for side in (inputs, outputs)
        ]
        return f"{{{string_literal(name)}, {index},\n  {sides[0]},\n  {sides[1]}}}"


def _method(action: Convert) -> str:
    to, source = action.to.encoding, action.source.encoding
    how = method(to, source)
    if how != "copy" and not {to.dtype.name, source.dtype.name} <= CONVERTED_TYPES.keys():
        raise ValueError(
            f"exported code can't convert {source.dtype} to {to.dtype}; skip the nodes that need it"
        )
    return how


def _fields(label: str, tables: Mapping[str, Sequence[str]]) -> str:
    body = ",\n".join(f"  {rows_literal(f'plan_{kind}', rows)}" for kind, rows in tables.items())
    return f"{comment(label.strip())} {{\n{body}}}"


def _list(numbers: Sequence[int]) -> str:
    """An `nn_list`."""
    items = list_literal("uint32_t", numbers)
    return f"{{{len(numbers)}, {items if len(items) < 100 else _wrapped([items]).lstrip()}}}"


def _wrapped(items: Iterable[str]) -> str:
    return textwrap.fill(", ".join(items), 110, initial_indent="    ", subsequent_indent="    ")
