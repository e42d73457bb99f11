"""Compiles and runs the C that the project prints."""

import subprocess

import stub_driver

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]


def compile_c(source, folder):
    """The program that this text compiles to, with no warning."""
    (folder / "program.c").write_text(source)
    subprocess.run(["cc", *STRICT, "program.c", "-o", "program", "-ldl", "-lm"], cwd=folder, check=True)
    return folder / "program"


def run_c(program, *arguments, **variables):
    """Run it where it can load the stub, with the stub's current profile."""
    environment = {**stub_driver.environment(), **variables}
    return subprocess.run([program, *arguments], env=environment, capture_output=True, text=True, timeout=300)
