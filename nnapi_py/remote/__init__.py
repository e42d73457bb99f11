"""A driver on another machine. Start with `nnapi_py.load(remote="adb")`.

A small agent there (agent.c) calls C functions and copies memory as it is told. Everything about NNAPI and
Neuron is on this side: `library` turns each C call into commands, `blocks` and `weights` keep the device's
copies of buffers, and `connection` sends the commands (`wire`) through a `link` along a `routes` route.
"""

from .connection import Remote, Usage
from .launch import clean

__all__ = ["Remote", "Usage", "clean"]
