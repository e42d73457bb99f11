"""TFLite models as plain data: read, build, compare, cut and write them."""

from .builder import GraphBuilder
from .compare import difference, same_graph
from .extraction import boundary, extract
from .limits import ModelError
from .model import (
    ABSENT,
    Blocks,
    Channels,
    Graph,
    Node,
    Signature,
    SparseDimension,
    Sparsity,
    Subgraph,
    Tensor,
)
from .model_file import ModelFile, read
from .writer import write

__all__ = [
    "ABSENT",
    "Blocks",
    "Channels",
    "Graph",
    "GraphBuilder",
    "ModelError",
    "ModelFile",
    "Node",
    "Signature",
    "SparseDimension",
    "Sparsity",
    "Subgraph",
    "Tensor",
    "boundary",
    "difference",
    "extract",
    "read",
    "same_graph",
    "write",
]
