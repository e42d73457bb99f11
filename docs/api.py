"""Prints docs/api.md from the packages' public names and docstrings."""

from __future__ import annotations

import ast
import enum
import functools
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

#: Each public module, with the page that shows it in use.
MODULES = {
    "nnapi_py": "bindings.md",
    "nnapi_py.table": "operation-table.md",
    "nnapi_py.remote": "remote.md",
    "neuron_py": "neuron.md",
    "delegate_core.framework": "writing-a-delegate.md",
    "delegate_core.graph": "graphs.md",
    "delegate_core": "delegates.md",
    "delegate_core.testing": "testing-mappings.md",
    "stub_driver": "stub.md",
    "stub_driver.conformance": "testing-a-driver.md",
}
INTRODUCTION = """# API

Every public name, with the first line of its docstring. `help()` has the rest, with types and defaults.
Each is described under the first module that has it. `make generate` writes this page.
"""


def row(name: str, value: Any) -> str:
    if inspect.isfunction(value):
        parameters = [
            parameter.replace(annotation=parameter.empty, default=parameter.empty)
            for parameter in inspect.signature(value).parameters.values()
            if parameter.name != "self"
        ]
        name += str(inspect.Signature(parameters))
    summary = (inspect.getdoc(value) or "").partition("\n")[0].replace("|", "\\|")
    return f"| `{name}` | {summary} |"


def members(kind: type, listed: list[Any]) -> dict[str, Any]:
    """A class's methods and properties, less those that it inherits from a class listed earlier."""
    known = {base for other in listed if inspect.isclass(other) for base in other.__mro__}
    return {
        name: value
        for base in reversed(kind.__mro__)
        if base.__module__.partition(".")[0] in MODULES and base not in known
        for name, value in vars(base).items()
        if not name.startswith("_")
        and (inspect.isfunction(value) or isinstance(value, (property, functools.cached_property)))
    }


def section(name: str, guide: str, listed: list[Any]) -> Iterator[str]:
    module = importlib.import_module(name)
    yield f"## {name}\n\nSee [{guide}]({guide}).\n\n| Name | Meaning |\n| --- | --- |"
    others = []
    for public in module.__all__:
        value = getattr(module, public)
        if not (inspect.isclass(value) or inspect.isfunction(value)) or value in listed:
            others.append(f"`{public}`")
            continue
        yield row(public, value)
        if inspect.isclass(value) and not issubclass(value, enum.Enum):
            yield from (row(f"{public}.{key}", member) for key, member in members(value, listed).items())
        listed.append(value)
    yield f"\nConstants, and names from above: {', '.join(others)}.\n" if others else ""


def imported_by_guides() -> dict[str, set[str]]:
    """The names that the manual's Python blocks and the examples import, by module."""
    root = Path(__file__).parents[1]
    pages = [
        path.read_text() for path in (root / "README.md", *root.glob("docs/**/*.md")) if path.name != "api.md"
    ]
    blocks = [block for text in pages for block in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)]
    found: dict[str, set[str]] = {}
    for source in [*blocks, *(path.read_text() for path in root.glob("examples/*.py"))]:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module and node.module.partition(".")[0] in MODULES:
                found.setdefault(node.module, set()).update(alias.name for alias in node.names)
    return found


def other_names(listed: list[Any]) -> Iterator[str]:
    yield "## Other names that the guides import\n\n| Name | Meaning |\n| --- | --- |"
    for module, names in sorted(imported_by_guides().items()):
        for name in sorted(names) if module not in MODULES else ():
            value = getattr(importlib.import_module(module), name)
            if not (inspect.isclass(value) or inspect.isfunction(value)):
                yield f"| `{module}.{name}` | A constant |"
            elif value in listed:
                yield f"| `{module}.{name}` | As above |"
            else:
                yield row(f"{module}.{name}", value)


def page() -> str:
    listed: list[Any] = []
    lines = [line for name, guide in MODULES.items() for line in section(name, guide, listed)]
    return "\n".join([INTRODUCTION, *lines, *other_names(listed), ""])


if __name__ == "__main__":
    print(page(), end="")
