"""A ModelSpec as C99 source for Neuron Adapter."""

from __future__ import annotations

from dataclasses import replace

from nnapi_py import c_source
from nnapi_py.spec import ModelSpec, Operand, Operation

from . import table
from .runtime import API


class Printer(c_source.Printer):
    """As `nnapi_py.c_source.Printer`. Neuron takes weights only by pointer, never as a memory."""

    api = API

    def _as_sent(self, spec: ModelSpec) -> ModelSpec:
        """Neuron's general operations share one code, and take their name as a last input."""
        sent = replace(spec, operands=[*spec.operands], operations=[])
        for code, inputs, outputs in spec.operations:
            if name := table.general_name(code):
                data = table.pack_name(name)
                index = sent.add(Operand(table.NAME_OPERAND, (len(data),), value=data))  # type: ignore[arg-type]
                code, inputs = table.GENERAL_OPERATION, (*inputs, index)
            sent.operations.append(Operation(code, inputs, outputs))
        return sent
