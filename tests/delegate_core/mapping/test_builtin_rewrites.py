"""The built-in rewrites, on norms as each converter writes them, and on generated matches."""

import numpy as np
import pytest

import stub_driver
from delegate_core import Mappings, NeuronDelegate, NnapiDelegate
from delegate_core.agreement import cpu_outputs
from delegate_core.graph import GraphBuilder
from delegate_core.mapping.ops import fusions, norms
from delegate_core.testing import check_mapping, matching
from delegate_core.testing.strategies.draft import OLD_RUNTIME
from nnapi_py.codes import Op
from support.engine import both_backends, check, in_interpreter, in_session
from support.shared import shared

SHAPE = (2, 6, 16)
GAMMA, BETA = np.random.default_rng(0).uniform(0.5, 1.5, (2, 16)).astype(np.float32)


class Formula(GraphBuilder):
    """A builder that works out the shapes of elementwise ops, reductions and reshapes."""

    def f(self, op, *inputs, **options):
        inputs = [x if type(x) is int else self.constant(x) for x in inputs]
        return self.op(
            op, *inputs, shape=np.broadcast_shapes(*(self.tensors[x].shape for x in inputs)), **options
        )

    def reduce(self, op, x, axes, keep=True):
        shape = np.zeros(self.tensors[x].shape).sum(tuple(axes), keepdims=keep).shape
        return self.op(op, x, list(axes), shape=shape, keep_dims=keep)

    def view(self, x, *shape):
        return self.op("RESHAPE", x, list(shape), shape=shape)


def torch_layer_norm(g, x):
    mean = g.reduce("MEAN", x, [2], keep=False)
    variance = g.reduce("MEAN", g.f("SQUARED_DIFFERENCE", x, g.view(mean, 2, 6, 1)), [2], keep=False)
    inverse = g.f("RSQRT", g.f("ADD", variance, 1e-5))
    offset = g.view(g.f("SUB", 0.0, g.f("MUL", inverse, mean)), 2, 6, 1)
    return g.f("ADD", g.f("MUL", x, g.view(inverse, 2, 6, 1)), offset)


def keras_layer_norm(g, x, axes=(2,), gamma=GAMMA):
    centred = g.f("SUB", x, g.reduce("MEAN", x, axes))
    rest = g.f("SQUARE", g.reduce("MEAN", centred, axes))
    variance = g.f(
        "SUB", g.reduce("MEAN", g.f("SQUARE", centred), axes), rest, fused_activation_function="RELU"
    )
    return g.f("MUL", centred, g.f("MUL", g.f("RSQRT", g.f("ADD", variance, 1e-3)), gamma))


def keras_group_norm(g, x):
    if OLD_RUNTIME:
        pytest.skip("this runtime aborts on a MUL that broadcasts at rank 5")
    return keras_layer_norm(g, g.view(x, 2, 2, 3, 4, 4), (1, 2, 4), GAMMA.reshape(4, 4))


def tensorflow_layer_norm(g, x):
    mean = g.reduce("MEAN", x, [-1])
    variance = g.reduce("MEAN", g.f("SQUARED_DIFFERENCE", x, mean), [-1])
    gain = g.f("MUL", g.f("RSQRT", g.f("ADD", variance, 1e-3)), GAMMA)
    return g.f("ADD", g.f("MUL", x, gain), g.f("SUB", BETA, g.f("MUL", mean, gain)))


def torch_group_norm(g, x, channels=(2, 6, 1)):
    groups, gamma, beta = g.view(x, 2, 2, 3, 16), GAMMA[:6].reshape(2, 3, 1), BETA[:6].reshape(2, 3, 1)
    mean = g.reduce("MEAN", groups, [2, 3])
    centred = g.f("SUB", groups, mean)
    variance = g.f("ADD", g.reduce("MEAN", g.f("MUL", centred, centred), [2, 3], keep=False), 1e-5)
    gain = g.f("MUL", g.f("RSQRT", g.view(variance, 2, 2, 1, 1)), gamma)
    offset = g.f("ADD", g.f("MUL", g.f("MUL", mean, -1.0), gain), beta)
    return g.f("ADD", g.f("MUL", x, g.view(gain, *channels)), g.view(offset, *channels))


def torch_rms_norm(g, x, kept=(2, 6, 1)):
    mean_square = g.f("ADD", g.reduce("MEAN", g.f("MUL", x, x), [2], keep=False), 1e-5)
    return g.f("MUL", g.f("MUL", x, g.f("RSQRT", g.view(mean_square, *kept))), GAMMA)


def summed_rms_norm(g, x):
    mean_square = g.f("DIV", g.reduce("SUM", g.f("SQUARE", x), [2]), 16.0)
    return g.f("DIV", x, g.f("SQRT", g.f("ADD", mean_square, 1e-6)))


def smooth_l2_norm(g, x):
    return g.f("MUL", x, g.f("RSQRT", g.f("ADD", g.reduce("SUM", g.f("MUL", x, x), [2]), 1e-6)))


def tensorflow_l2_norm(g, x):
    return g.f("MUL", x, g.f("RSQRT", g.f("MAXIMUM", g.reduce("SUM", g.f("SQUARE", x), [1]), 1e-12)))


def torch_l2_norm(g, x):
    return g.f("DIV", x, g.f("MAXIMUM", g.f("SQRT", g.reduce("SUM", g.f("MUL", x, x), [2])), 1e-12))


#: Each form, its rewrite, and the operation that does the work on NNAPI and on Neuron.
FORMS = [
    (torch_layer_norm, "layer_norm", "INSTANCE_NORMALIZATION", "INSTANCE_NORMALIZATION"),
    (keras_layer_norm, "layer_norm", "INSTANCE_NORMALIZATION", "INSTANCE_NORMALIZATION"),
    (keras_group_norm, "layer_norm", "INSTANCE_NORMALIZATION", "INSTANCE_NORMALIZATION"),
    (tensorflow_layer_norm, "layer_norm", "INSTANCE_NORMALIZATION", "INSTANCE_NORMALIZATION"),
    (torch_group_norm, "group_norm", "INSTANCE_NORMALIZATION", "INSTANCE_NORMALIZATION"),
    (torch_rms_norm, "rms_norm", "RSQRT", "RMS_NORMALIZATION"),
    (summed_rms_norm, "rms_norm", "RSQRT", "RMS_NORMALIZATION"),
    (smooth_l2_norm, "rms_norm", "RSQRT", "RMS_NORMALIZATION"),
    (tensorflow_l2_norm, "l2_norm", "L2_NORMALIZATION", "L2_NORMALIZATION"),
]
needs_composites = pytest.mark.skipif(OLD_RUNTIME, reason="this runtime has no composites")
each_form = pytest.mark.parametrize("form", [row[0] for row in FORMS])


def model_of(form, shape=SHAPE, **options):
    g = Formula()
    return g.write(form(g, g.input(shape), **options))


def sent(report):
    assert report.fully_delegated, report
    return [name for node in report.nodes for name in node.operations]


def normal(scale=1.0):
    return np.random.default_rng(1).normal(0.3 * scale, scale, SHAPE).astype(np.float32)


def assert_as_on_the_cpu(model, delegate, x, tolerance, host=in_session):
    """Rows are compared one by one, since TFLite's kernel sets differ on those that are not finite."""
    ((actual,),) = host(model, delegate, [[x]])
    expected = [runs[0][0] for runs in cpu_outputs(model, [[x]]).values()]
    close = [np.isclose(actual, each, tolerance, tolerance, equal_nan=True) for each in expected]
    assert np.any([each.reshape(2, -1).all(1) for each in close], 0).all(), (actual, expected)


@both_backends
@pytest.mark.parametrize(("form", "rewrite", "on_nnapi", "on_neuron"), FORMS)
def test_a_norm_is_mapped_as_a_whole(kind, form, rewrite, on_nnapi, on_neuron):
    model, delegate = model_of(form), kind(driver="stub")
    for scale in (1e-4, 1, 1e4):
        assert_as_on_the_cpu(model, delegate, normal(scale), 1e-5, in_interpreter)
    report = delegate.report
    assert (on_neuron if kind is NeuronDelegate else on_nnapi) in sent(report)
    assert report.nodes[-1].rewrite == rewrite
    one_by_one = Mappings()
    one_by_one.rewrites.clear()
    assert len(sent(report)) <= len(sent(kind(driver="stub", mappings=one_by_one).plan(model).report))


@both_backends
@each_form
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 1e22, 0])
def test_a_norm_keeps_what_extreme_values_give(kind, form, value):
    if OLD_RUNTIME and form is tensorflow_l2_norm and np.isnan(value):
        pytest.skip("this runtime's MAXIMUM drops NaN")
    x = normal()
    x[0, 1, 2], x[1] = value, x[1] if value else 0
    assert_as_on_the_cpu(model_of(form), kind(driver="stub"), x, 1e-5)


@pytest.mark.parametrize(
    "form", [*(row[0] for row in FORMS), torch_l2_norm, lambda g, x: g.f("L2_NORMALIZATION", x)]
)
@pytest.mark.parametrize("scale", [0, 1e-3, 1, 8000])
def test_a_norm_stays_within_float16(form, scale):
    with stub_driver.use_profile("fp16"):
        delegate = NnapiDelegate(driver="stub", allow_fp16=True)
        assert_as_on_the_cpu(model_of(form), delegate, normal(scale), 1e-2)
    assert "REDUCE_MAX" in sent(delegate.report)


@both_backends
@needs_composites
def test_the_composite_of_an_llm_stays_within_float16(kind):
    model = shared("faults", "rms_fp16.tflite").read_bytes()
    with np.load(shared("faults", "rms_fp16_x10.npz")) as archive:
        (x,) = archive.values()
    with stub_driver.use_profile("fp16"):
        delegate = kind(driver="stub", allow_fp16=True)
        assert_as_on_the_cpu(model, delegate, x, 5e-3)
    assert len(delegate.report.partitions) == 1


@both_backends
@needs_composites
def test_a_norm_is_found_inside_a_composite(kind):
    body, g = Formula(), GraphBuilder()
    decomposition = body.subgraph(torch_rms_norm(body, body.input(SHAPE)))
    y = g.op("STABLEHLO_COMPOSITE", g.input(SHAPE), name="odml.rms_norm", decomposition_subgraph_index=1)
    operations = sent(check(g.write(y, subgraphs=[decomposition]), kind(driver="stub"), in_session))
    assert operations == (
        ["RMS_NORMALIZATION"] if kind is NeuronDelegate else ["MUL", "MEAN", "ADD", "RSQRT", "MUL", "MUL"]
    )


@both_backends
@each_form
def test_a_device_without_the_native_operations_gets_plain_ones(kind, form):
    native = ["INSTANCE_NORMALIZATION", "RMS_NORMALIZATION", "L2_NORMALIZATION"]
    with stub_driver.use_profile(
        stub_driver.Profile(devices=[stub_driver.Device(excluded_operations=native)])
    ):
        assert "RSQRT" in sent(check(model_of(form), kind(driver="stub")))


@pytest.mark.parametrize(
    ("form", "shape", "options"),
    [
        (torch_rms_norm, (1, 16, 16), {"kept": (1, 1, 16)}),
        (torch_group_norm, SHAPE, {"channels": (12, 1, 1, 1)}),
    ],
)
def test_statistics_that_broadcast_along_other_axes_are_no_norm(form, shape, options):
    report = check(model_of(form, shape, **options), NnapiDelegate(driver="stub"))
    assert report.fully_delegated
    assert not any(node.rewrite for node in report.nodes)


def test_a_mapping_of_your_own_is_not_passed_over_by_a_builtin_rewrite():
    mappings = Mappings()
    mappings.maps("RSQRT")(lambda b, x: b.op(Op.POW, x, np.float32([-0.5])))
    assert "POW" in sent(check(model_of(torch_layer_norm), NnapiDelegate(driver="stub", mappings=mappings)))


def test_a_rewrite_stays_if_it_is_the_only_way_to_map_an_op():
    mappings = Mappings()
    mappings.maps("RESHAPE")(lambda b, x, shape=None: x)
    assert any("RFFT2D" in rewrite.ops for rewrite in mappings.rewrites)


@pytest.mark.parametrize("op", ["SQUARE", "NEG"])
def test_an_op_that_the_converter_left_in_float_stays_in_int8(op):
    g = GraphBuilder()
    real = g.op(op, g.op("DEQUANTIZE", g.input((256,), "int8", 0.02, 5), dtype="float32"))
    model = g.write(g.op("QUANTIZE", real, dtype="int8", scale=0.03, zero_point=-100))
    x = np.arange(-128, 128, dtype=np.int8)
    with stub_driver.use_profile("int8-only"):
        delegate = NnapiDelegate(driver="stub")
        ((actual,),) = in_interpreter(model, delegate, [[x]])
    assert sent(delegate.report) == ["MUL"]
    assert np.abs(actual.astype(int) - cpu_outputs(model, [[x]])["reference"][0][0]).max() <= 1


@pytest.mark.parametrize(
    "function", [fusions.tanh_gelu, fusions.hard_swish, norms.l2_norm, norms.rms_norm, norms.layer_norm]
)
@pytest.mark.parametrize("backend", ["nnapi", "neuron"])
def test_generated_matches_agree(function, backend):
    assert check_mapping(function, examples=20, backend=backend).accepted == 20


def test_scaled_roots_agree_where_the_result_is_finite():
    def is_guarded(case):
        ops = {node.op for node in case.graph.subgraphs[0].nodes}
        return "RSQRT" not in ops or bool(ops & {"ADD", "MAXIMUM"})

    (rewrite,) = (each for each in Mappings().rewrites if each.function is norms.root_of_squares)
    strategy = matching(rewrite).filter(is_guarded)
    assert check_mapping(rewrite.function, strategy=strategy, examples=25, allow_fp16=True).accepted == 25
