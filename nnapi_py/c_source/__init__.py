"""A ModelSpec as C99 source that needs only dlopen. `neuron_py.c_source` has the Neuron printer."""

from .literals import array_literal, comment, string_literal
from .printer import Printer

__all__ = ["Printer", "array_literal", "comment", "string_literal"]
