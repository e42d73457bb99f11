"""Builds a support library: one whose only symbol leads to a table of NNAPI's functions."""

from nnapi_py.runtime import API
from support.bindings import build_library

LEVEL_8 = [
    "ANeuralNetworksCompilation_addExtensionAttribute",
    "ANeuralNetworksExecution_addExtensionAttribute",
]
LEFT_OUT = {"ANeuralNetworksCompilation_create", "ANeuralNetworksExecution_startCompute", *LEVEL_8}


def support_library_source(inner):
    """C for a support library of level 8 whose table has the functions of the library `inner`."""
    common = [f'"{name}"' for name in sorted(API.functions.keys() - LEFT_OUT)]
    return f"""
        void *dlopen(const char *, int), *dlsym(void *, const char *);
        static const char *names[] = {{{", ".join(common)}}};
        static struct {{
            struct {{ long long level; void *common[71], *for_android[28]; }} base;
            void *compilation_attribute, *execution_attribute;
        }} table = {{{{1000008}}}};
        void *ANeuralNetworks_getSLDriverImpl(void) {{
            void *inner = dlopen("{inner}", 1);
            for (int i = 0; i < 71; i++) table.base.common[i] = dlsym(inner, names[i]);
            table.compilation_attribute = dlsym(inner, "{LEVEL_8[0]}");
            table.execution_attribute = dlsym(inner, "{LEVEL_8[1]}");
            return &table;
        }}
    """


def build_support_library(folder, inner):
    return build_library(folder / "libsupport.so", support_library_source(inner), "-ldl")
