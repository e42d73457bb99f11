"""`nnapi doctor --capabilities`: what each device says that it supports, by operation and type."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnapi_py import DriverLostError
from nnapi_py.files import write_atomically

from .flags import add_switch
from .terminal import FAILED, FINE, Styled, print_json, print_table, progress, say

if TYPE_CHECKING:
    from stub_driver.conformance.capabilities import Capabilities

_FORMAT_VERSION = 1
_STYLES = {"yes": "green", "no": "dim", "crashed": "red"}
#: The types that many operations have. The rest share a column.
_COLUMNS = {
    "TENSOR_FLOAT32": "float32",
    "TENSOR_FLOAT16": "float16",
    "TENSOR_QUANT8_ASYMM": "uint8",
    "TENSOR_QUANT8_ASYMM_SIGNED": "int8",
    "TENSOR_INT32": "int32",
    "TENSOR_BOOL8": "bool",
}


def add_flags(parser: Any) -> None:
    """Add the flags to `doctor`, which calls `run` if `is_asked_for`."""
    add_switch(parser, "--capabilities", help="ask each device about every operation in every type")
    parser.add_argument(
        "--save-profile", metavar="FILE", help="write those answers as a profile for the stub"
    )
    parser.add_argument(
        "--accelerator-name", "--device", dest="device", metavar="NAME", help="ask only this device"
    )


def is_asked_for(args: argparse.Namespace) -> bool:
    """Whether any of these flags was given."""
    return bool(args.capabilities or args.save_profile or args.device)


def run(args: argparse.Namespace) -> int:
    from stub_driver.conformance import Broken, Target
    from stub_driver.conformance.capabilities import capabilities, profile_of
    from stub_driver.profile_file import dump_profile

    target = Target(args.backend or "nnapi", args.driver, args.device, args.remote)
    try:
        with progress("Asking") as advance:
            devices = capabilities(target, args.timeout, advance)
    except Broken as broken:
        raise DriverLostError(broken.message, broken.call, broken.signal, output=broken.output) from None
    if args.json:
        listed = [{**asdict(device.driver), "operations": device.operations} for device in devices]
        print_json({"format": _FORMAT_VERSION, "devices": listed})
    else:
        for device in devices:
            _print(device)
        say("some: it depends on the model. relaxed: only if float16 is allowed. -: there is no such form.")
    if args.save_profile:
        profile = profile_of(devices, Path(args.save_profile).stem)
        write_atomically(args.save_profile, f"{dump_profile(profile)}\n".encode())
    crashed = any("crashed" in types.values() for device in devices for types in device.operations.values())
    return FAILED if crashed else FINE


def _print(device: Capabilities) -> None:
    driver = device.driver
    name = driver.device or "(the default)"
    say(f"Device {name}, version {driver.version}, feature level {driver.feature_level}")
    rows = []
    for name, types in device.operations.items():
        answers = (types.get(column, "-") for column in _COLUMNS)
        others = (f"{type.removeprefix('TENSOR_')} {types[type]}" for type in types if type not in _COLUMNS)
        rows.append(
            [name, *(Styled(answer, _STYLES.get(answer, "")) for answer in answers), ", ".join(others)]
        )
    print_table(["Operation", *_COLUMNS.values(), "Other types"], rows)
    say()
