"""`nnapi explain`, and names from a model in the terminal."""

import os
import pty
import warnings

import pytest

import delegate_core
import stub_driver
from delegate_core import NnapiDelegate, NothingDelegatedWarning
from delegate_core.graph import GraphBuilder
from delegate_core.runtimes import make_interpreter
from support.commands import demo, finish, hostile_model, nnapi, on_stub, saved, start
from support.shared import shared, shared_names


def test_partitions_their_bytes_and_grouped_reasons(tmp_path):
    found = on_stub("explain", demo(tmp_path), "--skip-ops=CONV_2D", "--json").json
    assert (found["nodes"], found["delegated"], found["partitions"]) == (8, 6, 2)
    assert [refusal["node"] for refusal in found["refusals"]] == [0, 2]
    assert [reason["nodes"] for reason in found["reasons"]] == [[0, 2]]
    last = found["subgraphs"][0]["partitions"][1]
    assert (last["input_bytes"], last["output_bytes"]) == (2 * 16 * 16 * 8 * 4, 40)
    done = on_stub("explain", demo(tmp_path), "--skip-ops=CONV_2D", "--operations")
    rows = [line.split() for line in done.out.splitlines()]
    assert ["1", "5", "16.0", "KiB", "40", "B", "3-7"] in rows
    assert "  CONV_2D, 2 nodes: 0, 2\n    skip_ops names it\n" in done.out
    assert ["7", "SOFTMAX", "scores", "partition", "1", "SOFTMAX"] in rows


def test_it_says_what_would_help(tmp_path):
    with stub_driver.use_profile("relaxed-only"):
        assert "allow_fp16" in on_stub("explain", demo(tmp_path)).out
        assert on_stub("explain", demo(tmp_path), "--require_full_delegation").status == 1
        assert on_stub("explain", demo(tmp_path), "--require_full_delegation", "--allow_fp16").status == 0


def test_a_node_that_has_lost_its_output_is_named(tmp_path):
    b = GraphBuilder()
    b.node("SOFTMAX", [b.input((1, 4))], [])
    on_stub("explain", saved(tmp_path, b.write(*b.inputs))).refused("node 0 (SOFTMAX): it has no output")


def test_a_feature_level_needs_no_driver(tmp_path):
    done = nnapi("explain", demo(tmp_path), "--feature-level", 3, "--json")
    assert (done.json["driver"], done.json["feature_level"], done.err) == ("none", 3, "")


@pytest.mark.parametrize("name", shared_names("models", "*.tflite"))
def test_the_counts_are_what_an_interpreter_then_gets(name):
    path = shared("models", name)
    found = on_stub("explain", path, "--json").json
    delegate = NnapiDelegate(driver="stub")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NothingDelegatedWarning)
        try:
            make_interpreter(path, delegates=[delegate])
        except ValueError:  # this runtime is too old for one of its ops
            assert found["nodes"] == len(delegate_core.graph.read(path).subgraphs[0].nodes)
            return
    assert delegate.report.to_json().items() <= found.items()


def test_names_stay_text_when_piped(tmp_path):
    model = saved(tmp_path, hostile_model())
    for command in (["run"], ["explain", "--operations"], ["verify"]):
        out = on_stub(*command, model).out
        assert all(name in out for name in ("</script><b>x", "[red]y[/red]", "\\x1b[31mz\\x07"))
        assert out.replace("\n", "").isprintable()


def test_a_terminal_gets_styles_and_a_progress_bar_and_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    ours, theirs = pty.openpty()
    process = start("verify", saved(tmp_path, hostile_model()), "--driver=stub", stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            shown += screen.read(4096)
    assert finish(process).status == 0
    assert all(text in shown for text in (b"Verifying", b"\x1b[1m", b"[red]y[/red]", b"\\x1b[31mz"))
    assert b"\x07" not in shown


def test_reasons_that_differ_in_names_and_numbers_are_one_short_group(tmp_path):
    b = GraphBuilder()
    inputs = [b.input((1, 4), name=f"layer_{number}/" * 100) for number in range(50)]
    sizes = [b.input((2,), "int32", name=f"size_{number}/" * 100) for number in range(50)]
    model = saved(tmp_path, b.write(*(b.op("TILE", x, size) for x, size in zip(inputs, sizes))))
    done = on_stub("explain", model)
    assert "TILE, 50 nodes: 0-49" in done.out
    assert len(done.out) < 600
    assert [len(reason["nodes"]) for reason in on_stub("explain", model, "--json").json["reasons"]] == [50]


def test_it_says_which_rewrites_were_not_used(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "from delegate_core import Kind, Mappings, Unsupported\n"
        "mappings = Mappings()\n"
        "@mappings.rewrite('NEG', 'ABS')\n"
        "def shy(b, first, second):\n"
        "    raise Unsupported(Kind.UNSUPPORTED_OPERAND_VALUE, 'not today')\n"
    )
    b = GraphBuilder()
    model = saved(tmp_path, b.write(*(b.op("ABS", b.op("NEG", b.input((4,)))) for _ in range(2))))
    out = on_stub("explain", model, "--plugin", plugin).out
    assert "ABS, 2 nodes: 1, 3" in out
    assert out.count("shy was not used: not today") == 1
