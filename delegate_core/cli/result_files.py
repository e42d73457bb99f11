"""The files that `explain` and `verify` both write."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from nnapi_py.files import write_atomically

if TYPE_CHECKING:
    from ..tools.explain import Explanation
    from ..tools.verification import Verification


def add_export_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--html", metavar="FILE", help="write a self-contained page with pictures and a table"
    )
    parser.add_argument("--node-data", metavar="FILE", help="write custom node data for Model Explorer")


def export(args: argparse.Namespace, result: Explanation | Verification) -> list[str]:
    """Write the files that the flags ask for, and return their paths."""
    from ..tools.node_data import node_data
    from ..tools.page import render_page

    if args.html:
        write_atomically(args.html, render_page(result).encode())
    if args.node_data:
        write_atomically(args.node_data, json.dumps(node_data(result), indent=1).encode())
    return [path for path in (args.html, args.node_data) if path]
