"""The HTML page as a document, and the node data for Model Explorer."""

import json
from html.parser import HTMLParser

import pytest

import stub_driver
from delegate_core.graph import GraphBuilder
from nnapi_py.text import printable
from support.commands import HOSTILE_NAMES, demo, hostile_model, on_stub, saved


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def count(self, tag, style=""):
        return sum(name == tag and style in attrs.get("class", "") for name, attrs in self.elements)


@pytest.mark.parametrize("command", ["explain", "verify"])
def test_names_stay_text_and_nothing_is_loaded(tmp_path, command):
    model = saved(tmp_path, hostile_model(), "<b>é.tflite")
    assert on_stub(command, model, "--skip-nodes=1", "--html", tmp_path / "page.html").status == 0
    page = Page(tmp_path / "page.html")
    assert {*map(printable, HOSTILE_NAMES), model.name} <= set(page.texts)
    assert (page.count("script"), page.count("img"), page.count("b")) == (1, 0, 4)
    assert all("src" not in attrs and attrs.get("href", "#")[0] == "#" for _, attrs in page.elements)


def test_the_pictures_and_the_node_data_mark_the_wrong_node(tmp_path):
    files = "--html", tmp_path / "page.html", "--node-data", tmp_path / "data.json"
    with stub_driver.inject(stub_driver.WrongKernel("SOFTMAX", "nan")):
        done = on_stub("verify", demo(tmp_path), "--skip-ops=ADD", *files, "--json")
    assert done.json["first_divergence"]["isolated"]["error"] == "inf"
    page = Page(tmp_path / "page.html")
    assert [page.count("rect", style) for style in ("node", "cpu", "fault")] == [8, 1, 1]
    assert (page.count("circle"), page.count("circle", "fault"), page.count("path", "crossing")) == (7, 1, 3)
    results = json.loads((tmp_path / "data.json").read_text())["results"]
    assert [name for name, result in results.items() if "bgColor" in result] == ["scores"]


def test_node_data_has_each_nodes_partition(tmp_path):
    on_stub("explain", demo(tmp_path), "--skip-ops=ADD", "--node-data", tmp_path / "data.json")
    results = json.loads((tmp_path / "data.json").read_text())["results"]
    assert [result["value"] for result in results.values()] == [0, 0, 0, -1, 1, 1, 1, 1]


def test_a_model_with_no_nodes(tmp_path):
    b = GraphBuilder()
    model = saved(tmp_path, b.write(b.input((1,))))
    for command in ("explain", "verify"):
        assert on_stub(command, model, "--html", tmp_path / "page.html").status == 0
        assert "0 of 0" in Page(tmp_path / "page.html").texts
