"""Android's CTS vectors in ../shared/nnapi-cts, as models with inputs and expected outputs."""

from dataclasses import dataclass, replace

from nnapi_py.spec import SCALAR_TYPES, ModelSpec
from stub_driver import tolerance
from stub_driver.conformance.vectors import read_entries, vector_case
from support.shared import shared, shared_names

#: File names to parametrise over.
VECTOR_FILES = shared_names("nnapi-cts", "*.jsonl.xz")


@dataclass(eq=False)
class Vector:
    """One case. An omitted input is None. A scalar input or output is a rank-0 array."""

    name: str
    spec: ModelSpec
    inputs: list
    expected: list
    ignored: list  # for each output: bind a buffer like the expected one, and check nothing
    expect_failure: bool
    feature_level: int | None
    multinomial_tolerance: float | None

    def mismatch(self, outputs):
        """How `outputs` differ from the expected ones at CTS tolerance (int32 exactly), or None."""
        if self.multinomial_tolerance is not None:
            return tolerance.sampling_mismatch(outputs[0], self.inputs[0], self.multinomial_tolerance)
        fp16 = tolerance.allows_fp16(self.spec)
        steps = 3 if "mobilenet" in self.name else 1
        for position, (actual, expected) in enumerate(zip(outputs, self.expected, strict=True)):
            operand = self.spec.operands[self.spec.outputs[position]]
            allowed = tolerance.tolerance_for(operand, fp16=fp16, steps=steps)
            if not self.ignored[position] and (found := tolerance.mismatch(actual, expected, allowed)):
                return f"{self.name}: output {position}: {found}"
        return None

    def with_unknown_outputs(self):
        """The case with every output dimension declared as 0, or None where CTS doesn't rerun it so."""
        operands = list(self.spec.operands)
        if self.expect_failure or any(operands[i].type in SCALAR_TYPES for i in self.spec.outputs):
            return None
        for index in self.spec.outputs:
            operands[index] = operands[index]._replace(shape=(0,) * len(operands[index].shape))
        return replace(self, spec=replace(self.spec, operands=operands))


def load_vectors(file_name):
    """The cases in one file, such as "ADD.jsonl.xz"."""
    return [_vector(entry) for entry in read_entries(shared("nnapi-cts", file_name))]


def _vector(entry):
    case = vector_case(entry)
    return Vector(
        name=case.label,
        spec=case.spec,
        inputs=list(case.inputs),
        expected=list(case.expected),
        ignored=[position in case.ignored for position in range(len(case.expected))],
        expect_failure=bool(case.mistake),
        feature_level=entry["feature_level"],
        multinomial_tolerance=entry.get("multinomial_tolerance"),
    )
