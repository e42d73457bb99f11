"""What the first release stored still opens, whole. It wrote each sample. Binary ones are in base64."""

from base64 import b64decode

import neuron_py
import nnapi_py
from stub_driver import Device, Fail, Profile, WrongKernel, load_profile

MODEL_SPEC = """
Tk5BUElTUEMBAAAAsxP4y6gDAAAAAAAAW1tbWzE0LCBbMSwgMSwgMSwgMl0sIDAuNSwgMSwgbnVsbCwgbnVsbCwgIiJdLCBbMTQsIFsxLCAx
LCAxLCAyXSwgMC41LCAxLCBudWxsLCBudWxsLCAiIl1dLCBbWzE5LCBbMF0sIFsxXV1dLCBbMF0sIFsxXSwgZmFsc2VdLCBbW1sxNCwgWzEs
IDEsIDEsIDJdLCAwLjUsIDEsIG51bGwsIG51bGwsICIiXSwgWzE0LCBbMSwgMSwgMSwgMl0sIDAuNSwgMSwgbnVsbCwgbnVsbCwgIiJdXSwg
W1sxOSwgWzBdLCBbMV1dXSwgWzBdLCBbMV0sIGZhbHNlXSwgW1tbMTQsIFsxLCAxLCAxLCAyXSwgMC41LCAwLCBudWxsLCBudWxsLCAieCJd
LCBbOSwgWzFdLCAwLjAsIDAsIG51bGwsIG51bGwsICIiXSwgWzExLCBbMiwgMSwgMSwgMl0sIDAuMCwgMCwgeyJzcGFuIjogWzAsIDRdLCAi
ZHR5cGUiOiAifGkxIiwgInNoYXBlIjogWzIsIDEsIDEsIDJdfSwgW3sic3BhbiI6IFsxNiwgMjRdLCAiZHR5cGUiOiAiPGY0IiwgInNoYXBl
IjogWzJdfSwgMF0sICIiXSwgWzQsIFsyXSwgMC4wLCAwLCB7InNwYW4iOiBbMzIsIDQwXSwgImR0eXBlIjogIjxpNCIsICJzaGFwZSI6IFsy
XX0sIG51bGwsICIiXSwgWzEsIFtdLCAwLjAsIDAsIDIsIG51bGwsICIiXSwgWzEsIFtdLCAwLjAsIDAsIDEsIG51bGwsICIiXSwgWzEsIFtd
LCAwLjAsIDAsIDEsIG51bGwsICIiXSwgWzEsIFtdLCAwLjAsIDAsIDAsIG51bGwsICIiXSwgWzE0LCBbMSwgMSwgMSwgMl0sIDAuNSwgMSwg
bnVsbCwgbnVsbCwgIiJdLCBbMTUsIFtdLCAwLjAsIDAsIHsibW9kZWwiOiAwfSwgbnVsbCwgIiJdLCBbMTUsIFtdLCAwLjAsIDAsIHsibW9k
ZWwiOiAxfSwgbnVsbCwgIiJdLCBbMTQsIFsxLCAxLCAxLCAyXSwgMC41LCAxLCBudWxsLCBudWxsLCAiIl1dLCBbWzMsIFswLCAyLCAzLCA0
LCA1LCA2LCA3XSwgWzhdXSwgWzk2LCBbMSwgOSwgMTAsIDhdLCBbMTFdXV0sIFswLCAxXSwgWzExXSwgZmFsc2VdXSAgAQL9AQAAAAAAAAAA
AAAAAAAAgD8AAAA/AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
"""
NEURON_COMPILATION = """
bm5hcGktcHkgbmV1cm9uIG5ldHdvcmsgMQqPqJwrGkquMXzG1xdYyBhZXwV0NHZwVP2E/KkX00FFI1siOC4yLjI2IiwgW1szLCBbMl0sIDAu
MCwgMCwgbnVsbCwgIngiXV0sIFtbMywgWzJdLCAwLjAsIDAsIG51bGwsICIiXV1dClNUVUJORVQxCAIaEAEAAAAAAABOTkFQSVNQQwEAAABF
4cIX6AAAAAAAAABbW1tbMywgWzJdLCAwLjAsIDAsIG51bGwsIG51bGwsICIiXSwgWzMsIFsyXSwgMC4wLCAwLCB7InNwYW4iOiBbMCwgOF0s
ICJkdHlwZSI6ICI8ZjQiLCAic2hhcGUiOiBbMl19LCBudWxsLCAiIl0sIFsxLCBbXSwgMC4wLCAwLCAwLCBudWxsLCAiIl0sIFszLCBbMl0s
IDAuMCwgMCwgbnVsbCwgbnVsbCwgIiJdXSwgW1swLCBbMCwgMSwgMl0sIFszXV1dLCBbMF0sIFszXSwgZmFsc2VdXSAgICAgICAgICAgICAg
AACAPwAAAEAAAAAAAAAAAA==
"""
STUB_PROFILE = """
{"format": 1, "name": "board", "feature_level": 4, "neuron_version": [7, 3, 15], "devices": [{"name": "dsp",
"type": "ACCELERATOR", "feature_level": 8, "operations": null, "excluded_operations": ["SOFTMAX"],
"tensor_types": null, "float_needs_relaxed": false, "fp16": false, "max_rank": 4, "max_tensor_bytes": null,
"max_operations": null, "alignment": 64, "padding": 1}], "faults": [{"kind": "fail", "call":
"Compilation_finish", "result": "DEAD_OBJECT", "nth": 2, "operation": null}, {"kind": "wrong_kernel",
"operation": "ADD", "distortion": "negate", "nth": null, "output_shape": null, "when": null}]}
"""


def test_a_model_spec(tmp_path):
    (tmp_path / "model.spec").write_bytes(b64decode(MODEL_SPEC))
    spec = nnapi_py.ModelSpec.load(tmp_path / "model.spec")
    assert spec.operands[spec.inputs[0]].name == "x"
    (result,) = nnapi_py.load("stub").model(spec).compile().run([[[[4, 2]]]], [True])
    assert result.ravel().tolist() == [9, 1]


def test_a_neuron_compilation():
    compilation = neuron_py.load("stub").restore(b64decode(NEURON_COMPILATION))
    assert compilation.inputs[0].name == "x"
    assert compilation.run([10, 20])[0].tolist() == [11, 22]


def test_a_stub_profile():
    device = Device("dsp", excluded_operations=["SOFTMAX"], max_rank=4)
    faults = [Fail("Compilation_finish", "DEAD_OBJECT", 2), WrongKernel("ADD", "negate")]
    assert load_profile(STUB_PROFILE) == Profile("board", 4, (7, 3, 15), [device], faults)
