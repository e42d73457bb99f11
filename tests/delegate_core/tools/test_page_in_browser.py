"""The page in headless Chromium: `make test-browser`."""

import html
import json
import re
import subprocess

import pytest

from nnapi_py.text import printable
from support.commands import HOSTILE_NAMES, hostile_model, on_stub, saved
from support.shared import shared

pytestmark = pytest.mark.optin

HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const visible = () => all("#nodes tbody tr").filter((row) => row.offsetHeight).length;
function choose(id, value) {
  document.getElementById(id).value = value;
  document.getElementById(id).dispatchEvent(new Event("input"));
  return visible();
}
"""


def evaluate(tmp_path, expression, *arguments):
    """The value of a JavaScript expression in the page that a command writes."""
    page = tmp_path / "page.html"
    assert on_stub(*arguments, "--html", page).status == 0
    with page.open("a") as file:
        file.write(f"<script>{HELPERS} document.title = JSON.stringify({expression});</script>")
    command = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command += ["--window-size=1280,900", f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))


def test_a_large_model_fits_and_filters(tmp_path):
    expression = """[
        visible(), choose("kind", "cpu"), choose("kind", "compute"), choose("filter", "Depth_To cpu"),
        (all("svg a")[0].dispatchEvent(new Event("click", {bubbles: true})), visible()),
        all("svg").map((picture) => picture.clientWidth > 1000),
        document.documentElement.scrollWidth <= innerWidth,
        performance.getEntriesByType("resource").length,
    ]"""
    model = shared("models", "blazeface_full_sparse.tflite")
    found = evaluate(tmp_path, expression, "verify", model, "--skip-ops=DEPTH_TO_SPACE,RESIZE_BILINEAR")
    assert found == [388, 5, 160, 2, 388, [True, True], True, 0]


def test_names_stay_text(tmp_path):
    expression = """[
        all(".tensor").map((cell) => cell.textContent), all("img, table b").length, choose("filter", "[red]")
    ]"""
    found = evaluate(tmp_path, expression, "explain", saved(tmp_path, hostile_model()))
    assert found == [list(map(printable, HOSTILE_NAMES)), 0, 1]
