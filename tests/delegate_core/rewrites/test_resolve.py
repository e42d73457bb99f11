"""What resolve trusts, what it marks as dynamic, and what it won't fold."""

import tracemalloc

import numpy as np
import pytest

from delegate_core.graph import GraphBuilder, Subgraph, read, write
from delegate_core.mapping.derived import Derived
from delegate_core.rewrites import folding, resolve, resolve_call
from support import sample_graphs as samples
from support.interpreting import outputs_of


def last(graph, shapes=None, **options):
    """The resolved first output of a graph."""
    main = graph.subgraphs[0]
    options.setdefault("subgraphs", graph.subgraphs)
    return resolve(main, shapes or {}, **options).tensors[main.outputs[0]]


def unknown_op(signature=None, op="Mine"):
    b = GraphBuilder()
    x, y = b.input((1, 4)), b.tensor((1, 2), signature=signature)
    b.node(op, [b.op("RELU", x)], [y], custom_options=b"")
    return b.graph(b.op("RELU", y))


def test_shape_arithmetic_folds_again_for_each_input_shape():
    main = samples.folding_graph().subgraphs[0]
    for rows in (2, 5):
        resolved = resolve(main, {0: (rows, 3)})
        assert resolved.folded == {0, 1, 2, 3}
        np.testing.assert_array_equal(resolved.tensors[main.nodes[3].outputs[0]].data, np.ones((rows, 3)))


@pytest.mark.parametrize("block", [False, True])
def test_sparse_weights_fold(block):
    main = samples.sparse_graph(block).subgraphs[0]
    resolved = resolve(main)
    assert resolved.folded == {0, 1}
    for node, dtype in zip(main.nodes, ("float16", "float32")):
        data = resolved.tensors[node.outputs[0]].data
        assert data.dtype == dtype
        np.testing.assert_array_equal(data, samples.SPARSE_WEIGHTS)


@pytest.mark.parametrize("op", ["Mine", "RELU"])  # a custom op may have a builtin's name
def test_an_op_with_no_rule_keeps_its_shape_only_while_that_can_t_be_wrong(op):
    assert last(unknown_op(op=op), {0: (1, 4)})[1:2] == ((1, 2),)
    assert not last(unknown_op(op=op), {0: (1, 4)}).dynamic
    assert last(unknown_op(op=op), {0: (2, 4)}).dynamic
    assert last(unknown_op((-1, 2), op)).dynamic


def test_the_reason_names_the_first_node_at_fault():
    main = unknown_op().subgraphs[0]
    reason = resolve(main, {0: (2, 4)}).reasons[main.outputs[0]]
    assert reason == "node 1 (Mine) has no shape rule, and its inputs were resized"


def test_a_user_s_rule_follows_a_resize():
    output = last(unknown_op((-1, 2)), {0: (7, 4)}, rules={"Mine": lambda node, x: [x.shape[0], 2]})
    assert (output.shape, output.dynamic) == ((7, 2), False)


def test_a_node_with_unknown_options_is_neither_folded_nor_given_a_rule():
    b = GraphBuilder()
    y = b.op("ADD", b.op("ADD", [1.0], [2.0]), b.input((1,)))
    b.nodes = [node._replace(options={**node.options, "unknown_options": True}) for node in b.nodes]
    resolved = resolve(b.subgraph(y), {b.inputs[0]: (3,)})
    assert (resolved.folded, resolved.tensors[y].dynamic) == (set(), True)


def test_run_time_values_make_shapes_dynamic_until_a_reshape_fixes_them():
    b = GraphBuilder()
    x = b.op("RELU", b.op("RESHAPE", b.input((2, 3)), b.input((2,), "int32")))
    size, loose = b.op("SHAPE", x, dtype="int32"), b.op("RESHAPE", x, [-1])
    found = b.op("WHERE", b.input((4,), "bool"), dtype="int64")
    fixed = b.op("RESHAPE", x, [6])
    resolved = resolve(b.subgraph())
    assert [resolved.tensors[i].dynamic for i in (x, size, loose, found, fixed)] == [True] * 4 + [False]
    assert (resolved.tensors[fixed].shape, resolved.folded) == ((6,), set())


def test_a_slice_touches_only_its_own_nodes_and_tensors():
    class Watched(tuple):
        def __getitem__(self, index):
            touched.add(index)
            return super().__getitem__(index)

        def __iter__(self):
            raise AssertionError("the whole was walked")

    touched = set()
    b = GraphBuilder()
    x = b.input((1,))
    for _ in range(50):
        x = b.op("RELU", x)
    resolved = resolve(Subgraph(Watched(b.tensors), Watched(b.nodes)), {20: (9,)}, [20, 21])
    assert touched == {20, 21, 22}
    assert [tensor.shape for tensor in resolved.tensors][19:24] == [(1,), (9,), (9,), (9,), (1,)]
    assert len(resolved.tensors) == 51


@pytest.mark.parametrize(("grow", "limit"), [(False, 3), (False, None), (True, 3), (True, 0)])
def test_a_loop_has_the_shape_that_tflite_ends_with(grow, limit):
    graph = samples.loop_graph(grow, limit)
    arrays = [np.ones(5, np.float32)] + ([np.array(2, np.int32)] if limit is None else [])
    output = last(graph, {0: (5,)})
    assert (output.shape, output.dynamic) == (outputs_of(write(graph), *arrays)[0].shape, False)


def test_a_loop_that_grows_for_an_unknown_time_is_dynamic_and_so_is_one_out_of_sight():
    assert last(samples.loop_graph(grow=True, limit=None)).dynamic
    assert last(samples.loop_graph(grow=True, limit=2**31 - 1)).dynamic
    assert last(samples.loop_graph(), subgraphs=()).dynamic


def branches(condition, other):
    subgraphs = []
    for op in ("ADD", other):
        b = GraphBuilder()
        x = b.input((2,))
        subgraphs.append(b.subgraph(b.op(op, x, x)))
    b = GraphBuilder()
    x, y = b.input((2,)), b.tensor((2,))
    flag = b.input((), "bool") if condition is None else np.bool_(condition)
    b.node("IF", [flag, x], [y], then_subgraph_index=1, else_subgraph_index=2)
    return b.graph(y, subgraphs=subgraphs)


def test_a_branch_is_static_if_both_sides_agree_or_the_side_is_known():
    assert last(branches(None, "CONCATENATION")).dynamic
    for graph, size in [(branches(None, "MUL"), 3), (branches(False, "CONCATENATION"), 6)]:
        output = last(graph, {0: (3,)})
        assert (output.shape, output.dynamic) == ((size,), False)


def test_a_call_passes_on_shapes_and_values():
    main, _, body = samples.loop_graph().subgraphs
    zero, limit, x = (main.tensors[index] for index in main.nodes[0].inputs)
    resolved = resolve_call(body, [zero, limit, x._replace(shape=(7,))])
    counter, _, y = (resolved.tensors[index] for index in body.outputs)
    assert (counter.data, y.shape) == (1, (7,))


def test_composites_that_multiply_their_work_end_as_dynamic():
    subgraphs = []
    for depth in range(30):
        b = GraphBuilder()
        x = b.input((1,))
        for _ in range(2 if depth < 29 else 0):
            x = b.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=depth + 1)
        subgraphs.append(b.subgraph(x))
    assert resolve(subgraphs[0], subgraphs=subgraphs).tensors[2].dynamic
    assert resolve(subgraphs[25], {0: (4,)}, subgraphs=subgraphs).tensors[2].shape == (4,)


def stateful(initial):
    """Gives what the variable held, and assigns the input to it."""
    start, b = GraphBuilder(), GraphBuilder()
    handle = start.op("VAR_HANDLE", dtype="resource", shared_name="v")
    start.node("ASSIGN_VARIABLE", [handle, np.zeros(initial, np.float32)], [])
    x = b.input((2,))
    b.node("CALL_ONCE", [], [], init_subgraph_index=1)
    handle = b.op("VAR_HANDLE", dtype="resource", shared_name="v")
    y = b.op("RELU", b.op("READ_VARIABLE", handle, shape=(2,), dtype="float32"))
    b.node("ASSIGN_VARIABLE", [handle, x], [])
    return b.graph(y, subgraphs=[start.subgraph()])


def test_a_variable_is_static_only_if_all_that_is_assigned_has_one_shape():
    assert not last(stateful(2)).dynamic
    assert last(stateful(2), {0: (3,)}).dynamic
    assert last(stateful(5)).dynamic


@pytest.mark.parametrize(
    ("op", "inputs", "dtype"),
    [
        ("DIV", [[1], [0]], "int32"),
        ("CAST", [[3e9]], "int32"),
        ("GATHER", [[1, 2], [-1]], "int32"),
        ("GATHER", [[1, 2], [2]], "int32"),
        ("ADD", [[1], [1.0]], "int32"),
        ("RESHAPE", [[1], [1]], "float32"),
        ("RANDOM_UNIFORM", [[2]], "float32"),
    ],
)
def test_what_tflite_refuses_or_leaves_undefined_is_not_folded(op, inputs, dtype):
    b = GraphBuilder()
    assert resolve(b.subgraph(b.op(op, *inputs, dtype=dtype))).folded == set()


def test_quantised_constants_fold_only_where_their_integers_just_move():
    b = GraphBuilder()
    x, other = b.constant([1, 2], "uint8", 0.5, 3), b.constant([1, 2], "uint8", 0.25)
    padded = b.op("PAD", x, [[1, 0]])
    b.op("CONCATENATION", x, other)
    b.op("ADD", x, x)
    resolved = resolve(b.subgraph())
    assert (resolved.folded, resolved.tensors[padded].data.tolist()) == ({0}, [3, 1, 2])


def test_moves_are_views_of_the_weights():
    b = GraphBuilder()
    weights = b.constant(np.ones((2000, 1000), np.int8))
    y = b.op("TRANSPOSE", b.op("RESHAPE", weights, [1000, 2000]), [1, 0])
    assert np.shares_memory(resolve(b.subgraph(y)).tensors[y].data, b.tensors[weights].data)


def test_a_huge_result_keeps_its_shape_and_is_left_to_run():
    b = GraphBuilder()
    outputs = [b.op("FILL", [4000, 4000], np.int32(1)), b.op("TILE", [[1]], [4000, 4000])]
    absurd = b.op("FILL", [2**31 - 1] * 3, np.int32(1))
    resolved = resolve(b.subgraph())
    assert resolved.folded == set()
    assert [resolved.tensors[index].shape for index in outputs] == [(4000, 4000)] * 2
    assert resolved.tensors[absurd].dynamic


def test_folding_stays_within_a_multiple_of_the_model_s_size(monkeypatch):
    monkeypatch.setattr(folding, "MAX_FOLDED_BYTES", 1 << 20)
    b = GraphBuilder()
    weights = b.tensors[b.constant(np.ones(1 << 19, np.float16))]
    for _ in range(200):
        b.op("NEG", b.op("DEQUANTIZE", b.add(weights), dtype="float32"))
    main = read(b.write()).subgraphs[0]
    tracemalloc.start()
    try:
        assert 4 <= len(resolve(main).folded) <= 10
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_large_weights_are_decoded_once_for_all_who_share_a_memo():
    b, memo = GraphBuilder(), Derived().get
    graph = b.graph(b.op("DEQUANTIZE", np.ones((256, 256), np.float16), dtype="float32"))
    assert last(graph, memo=memo).data is last(graph, memo=memo).data
    assert last(graph, memo=memo).data is not last(graph).data
