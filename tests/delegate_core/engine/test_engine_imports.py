"""The engine's modules can be read in one order: none imports, even for types, one that imports it."""

import ast
import graphlib
from pathlib import Path

import delegate_core.engine


def test_the_engine_has_no_import_cycle():
    imports = {
        path.stem: {
            node.module
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom) and node.level == 1
        }
        for path in Path(delegate_core.engine.__file__).parent.glob("*.py")
    }
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("plan") < order.index("planner") < order.index("executable") < order.index("session")
