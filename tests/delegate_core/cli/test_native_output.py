"""What TFLite itself logs can't drive a terminal."""

import subprocess
import sys

#: A command whose work prints from C, as TFLite's log does when it quotes a tensor's name.
PROGRAM = r"""
import os, sys
from delegate_core.cli import entry, run
run.run = lambda args: os.write(2, b"WARNING: tensor \x1b]0;title\x07\x9b2J\n") and 0
sys.argv[1:] = ["run", "model.tflite", *sys.argv[1:]]
sys.exit(entry.main())
"""


def test_escapes_in_native_output_are_shown_as_text():
    for flags in ([], ["--remote", "local"]):
        done = subprocess.run([sys.executable, "-c", PROGRAM, *flags], capture_output=True, timeout=120)
        assert rb"WARNING: tensor \x1b]0;title\x07" in done.stderr
        assert not {0x1B, 0x07, 0x9B} & set(done.stderr)
