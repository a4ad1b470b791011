"""The view inside products: the page's data, and the page in a browser."""

import base64
import html
import json
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from browser import CHROMIUM, open_tab
from torch import nn

import firesteel

MARKUP = "<img src=x onerror=alert(1)>&lt;<!--<script>"
SCORES, VALUES = 1, 2


def explain(model, *inputs, inside="all", freeze=True, **keywords):
    options = {"fallback": False, "freeze": freeze}
    with torch.no_grad():
        return firesteel.explain(
            model, *inputs, inside=inside, options=options, runs=1, quiet=True, **keywords
        )


def cubes_of(report, folder):
    report.save_html(folder / "page.html")
    page = (folder / "page.html").read_text(encoding="utf-8")
    cubes = []
    for data, place in re.findall(r'<li data-cube="(.*?)"><button.*?>(.*?)</button>', page):
        cube = json.loads(html.unescape(data)) | {"place": html.unescape(place)}
        rows, columns, depth = cube["samples"]
        shapes = (rows, depth), (depth, columns), (rows, columns)
        cube["faces"] = [
            torch.frombuffer(bytearray(base64.b64decode(face)), dtype=torch.bfloat16)
            .float()
            .reshape(-1, *shape)
            for face, shape in zip(cube["faces"], shapes, strict=True)
        ]
        cubes.append(cube)
    return cubes


def assert_shows(cube, left, right):
    for face, whole in zip(cube["faces"], (left, right, left @ right), strict=True):
        whole = whole.detach().reshape(-1, *whole.shape[-2:])[:16]
        for axis in (1, 2):
            length, count = whole.shape[axis], face.shape[axis]
            whole = whole.index_select(axis, torch.arange(count) * length // count)
        torch.testing.assert_close(face, whole, rtol=1e-2, atol=1e-4)


def coverage_of(cube):
    """How much of the depth the blocks add up for each element of the result."""
    tiling = cube["tiling"]
    covered = np.zeros((cube["matrices"], *cube["sizes"][:2]), dtype=int)
    for task, _, matrix, top, bottom, left, right, first, end in tiling["blocks"]:
        assert 0 <= task < tiling["tasks"]
        assert {top, bottom} <= set(tiling["rowEdges"])
        covered[matrix, top:bottom, left:right] += end - first
    return covered


def assert_follows_the_schedule(cubes, report):
    for cube in cubes:
        kernel, tiling = report.kernels[cube["step"]], cube["tiling"]
        assert tiling["tasks"] == kernel.tasks
        assert 1 <= tiling["threads"] <= report.threads
        assert (coverage_of(cube) == cube["sizes"][2]).all()
        if tall := re.search(r"tile_rows=(\d+)", kernel.schedule):
            assert np.diff(tiling["rowEdges"]).max() <= int(tall[1])


@pytest.fixture(scope="module")
def bert():
    """One layer under a hostile name, its input and its report."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=128, num_attention_heads=2, intermediate_size=400, attn_implementation="sdpa"
    )
    layer = transformers.models.bert.modeling_bert.BertLayer(config).eval()
    x = torch.randn(1, 150, 128)
    model = nn.Sequential()
    model.add_module(MARKUP, layer)
    choices = ["all", f"{MARKUP}.intermediate, {MARKUP}.output"]
    return layer, x, explain(model, x, inside=choices)


def test_the_page_has_the_values_and_the_schedule_of_berts_attention_and_mlp(bert, tmp_path):
    layer, x, report = bert
    cubes = cubes_of(report, tmp_path)
    assert [(cube["role"], cube["producers"]) for cube in cubes[3:]] == [
        (SCORES, [0, 1]),
        (VALUES, [3, 2]),
        (0, [4, -1]),
        (0, [5, -1]),
        (0, [6, -1]),
    ]
    assert [cube["choices"] for cube in cubes] == 6 * [[0]] + 2 * [[0, 1]]
    assert cubes[7]["place"].endswith(f" in {MARKUP}.output.dense")
    assert "<img" not in (tmp_path / "page.html").read_text(encoding="utf-8")

    own = layer.attention.self
    q, k, v = (f(x).view(150, 2, 64).transpose(0, 1) for f in (own.query, own.key, own.value))
    assert_shows(cubes[0], x, own.query.weight.T)
    assert_shows(cubes[3], q, k.mT)
    assert_shows(cubes[4], (q @ k.mT / 8).softmax(-1), v)
    assert_shows(cubes[7], layer.intermediate(layer.attention(x)[0]), layer.output.dense.weight.T)
    assert_follows_the_schedule(cubes, report)


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.few, self.filter = nn.Linear(64, 1024), nn.Conv2d(3, 8, 3, stride=2, padding=1)

    def forward(self, row, a, b, image):
        a.mul_(-1).mul_(-1)
        attended = F.scaled_dot_product_attention(a[None], a[None], a[None], is_causal=True)
        return self.few(row), a @ b, self.filter(image), attended


def test_few_rows_batches_convolutions_and_causal_attention_at_dynamic_sizes(tmp_path):
    model = Several()
    inputs = [torch.randn(own) for own in ((1, 64), (20, 70, 8), (20, 8, 5), (2, 3, 9, 11))]
    report = explain(model, *inputs, dynamic=True)
    scores, values, few, batch, convolution = cubes = cubes_of(report, tmp_path)
    row, a, b, image = inputs
    assert_shows(few, row, model.few.weight.T)
    assert_shows(batch, a, b)
    windows = F.unfold(image, 3, padding=1, stride=2).mT.flatten(0, 1)
    assert_shows(convolution, windows, model.filter.weight.flatten(1).T)
    assert_follows_the_schedule(cubes[2:], report)
    first_columns = [block[5] for block in few["tiling"]["blocks"]]
    assert first_columns == sorted(first_columns)  # Its packed panels are one stream.
    assert not values["faces"][0].triu(1).any()
    is_seen = np.tri(70, dtype=bool)
    assert (coverage_of(scores)[:, is_seen] == 8).all()
    assert not coverage_of(scores)[:, 0, -1].any()


def test_kernels_that_run_band_by_band_share_their_tasks(tmp_path):
    model = nn.Sequential(nn.Linear(16, 512), nn.ReLU(), nn.Linear(512, 16))
    report = explain(model, torch.randn(4, 2048, 16))
    first, second = cubes = cubes_of(report, tmp_path)
    assert first["tiling"]["firstStep"] == second["tiling"]["firstStep"]
    assert_follows_the_schedule(cubes, report)


def test_values_reach_the_page_only_where_they_are_asked_for(tmp_path):
    model, x = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 5)), torch.randn(3, 4)
    report = explain(model, x, inside=())
    assert cubes_of(report, tmp_path) == []
    [cube] = cubes_of(explain(model, x, inside=report.kernels[-1].name), tmp_path)
    assert cube["sizes"] == [3, 5, 6]
    with pytest.raises(ValueError, match=r"no product is at '2'.* products at 0; 1$"):
        explain(model, x, inside="1,2")
    with pytest.raises(TypeError, match="inside takes names"):
        explain(model, x, inside=model[0])


@pytest.mark.long
@pytest.mark.skipif(CHROMIUM is None, reason="it needs Chromium")
def test_in_a_browser_it_draws_turns_zooms_and_plays_without_an_error(bert, tmp_path):
    cubes = cubes_of(bert[2], tmp_path)
    with open_tab(tmp_path / "profile") as tab:
        tab.open(tmp_path / "page.html")
        pictures = [tab.picture_of("cubes")]
        assert len(pictures[0]) > 50_000

        def assert_redrawn():
            pictures.append(tab.picture_of("cubes"))
            assert pictures[-1] not in pictures[:-1]

        def text_of(name):
            return tab.evaluate(f"document.getElementById('{name}').textContent")

        assert MARKUP in text_of("products")
        box = tab.box_of("cubes")
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        tab.evaluate("document.querySelectorAll('#products button')[6].click()")
        assert_redrawn()
        tab.mouse("Moved", x + 60, y - 30)
        found = re.search(r"intermediate.dense: result\[(\d+), (\d+)\] = (.*)", text_of("reading"))
        row, column = (-(-int(found[i + 1]) * 128 // cubes[6]["sizes"][i]) for i in (0, 1))
        assert float(found[3]) == pytest.approx(
            cubes[6]["faces"][2][0, row, column].item(), rel=1e-2
        )

        tab.click("whole")
        assert tab.picture_of("cubes") == pictures[0]
        for act in (
            lambda: tab.drag((x, y), (x + 300, y - 150)),
            lambda: tab.drag((x, y), (x + 20, y), modifiers=8),
            lambda: tab.send("Input.dispatchKeyEvent", type="keyDown", key="ArrowLeft"),
            lambda: tab.mouse("Wheel", x, y, deltaX=0, deltaY=-200),
            lambda: tab.click("proportions"),
            lambda: tab.click("time", 0.9),
            lambda: tab.evaluate(
                "matrix.selectedIndex = 1; matrix.dispatchEvent(new Event('change'))"
            ),
            lambda: tab.evaluate(
                "choice.selectedIndex = 1; choice.dispatchEvent(new Event('change'))"
            ),
        ):
            act()
            assert_redrawn()
        assert re.match(r"thread 0: product 8, task \d+, a tile of \d+.\d+", text_of("reading"))
        tab.click("play")
        for _ in range(2000):
            if text_of("play") == "Play":
                break
        assert tab.evaluate("time.value") == "1"
        assert_redrawn()

        complaints = "Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"
        assert tab.heard(*complaints, "Page.javascriptDialogOpening") == []
        asked = [event["request"]["url"] for event in tab.heard("Network.requestWillBeSent")]
        assert asked == [(tmp_path / "page.html").as_uri()]
