"""firesteel.explain, and what the logs and the profilers are told."""

import gc
import html.parser
import re
import weakref

import pytest
import torch
from harness import Activity, check, compile_strictly
from torch import nn
from torch.nn import functional

import firesteel

pytestmark = pytest.mark.usefixtures("without_gradients")

MARKUP = """<img src=x onerror=alert(1)></title></script>&amp;"<b>"""


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen, self.narrow, self.norm = nn.Linear(64, 96), nn.Linear(96, 64), nn.LayerNorm(64)

    def forward(self, x):
        return self.norm(x + self.narrow(functional.gelu(self.widen(x))))


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def explain(model, *inputs, options=None, **keywords):
    options = {"fallback": False} | (options or {})
    return firesteel.explain(model, *inputs, options=options, runs=3, quiet=True, **keywords)


@pytest.fixture(scope="module")
def blocks():
    """A prime number of rows keeps the kernels out of a chain."""
    with torch.no_grad():
        return explain(
            nn.Sequential(Block(), Block()), torch.randn(31, 64), options={"freeze": True}
        )


def test_kernels_have_their_operators_and_sources(blocks):
    assert (blocks.graphs, blocks.operators, blocks.graph_breaks, blocks.fallbacks) == (
        1,
        10,
        (),
        (),
    )
    assert [kernel.name for kernel in blocks.kernels] == 2 * [
        "product_31x96x64_linear_gelu",
        "product_31x64x96_linear_add",
        "rows_31x64_layer_norm",
    ]
    second = blocks.kernels[3]
    assert re.fullmatch(r"test_explain\.py:\d+ in 1\.widen", second.source)
    assert [name for name, _ in second.operators] == ["aten.linear.default", "aten.gelu.default"]
    assert all(kernel.tasks > 0 and kernel.work > 0 for kernel in blocks.kernels)
    assert all(1 <= kernel.most_threads <= kernel.tasks for kernel in blocks.kernels)
    assert blocks.arena_bytes >= 4 * 31 * (96 + 64)
    assert {"Dynamo", "trace", "machine code"} <= blocks.stage_seconds.keys()
    assert blocks.kernel_seconds == pytest.approx(sum(kernel.seconds for kernel in blocks.kernels))


def test_each_kernel_shows_its_schedule(blocks):
    product, _, norm = (kernel.schedule for kernel in blocks.kernels[:3])
    assert re.match(r"product tile_rows=\d+ tile_vectors=\d+ ", product)
    assert norm.startswith("rows ")
    for shown in (str(blocks), Page(blocks._repr_html_()).tags[0][1]["srcdoc"]):
        assert product in shown
        assert norm in shown


def test_each_kernel_says_why_fusion_stopped(blocks):
    [before_product], [before_norm], [at_end] = (blocks.kernels[i].stops for i in (0, 1, 5))
    assert (before_product.reader, before_norm.reader, at_end.reader) == (1, 2, None)
    assert "is a product" in before_product.reason
    assert "reduces over" in before_norm.reason
    assert "output" in at_end.reason


def test_the_summary_is_printed_and_short(capsys):
    report = firesteel.explain(lambda x, scale: x.tanh() * scale, torch.randn(99), scale=2, runs=1)
    printed = capsys.readouterr().out
    assert printed == f"{report}\n"
    for label in ("graphs", "fallbacks", "kernels", "vectorised", "arena", "compile", "call"):
        assert re.search(f"^{label} ", printed, re.MULTILINE)
    assert "2 operators in, 1 kernel out" in printed
    assert re.search(r"GFLOP/s +GB/s +limit.*\n.* map_99_tanh_mul\n +test_explain\.py:\d+", printed)


def attend(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


@pytest.mark.parametrize(
    ("function", "shapes", "flops", "elements"),
    [
        (torch.matmul, [(8, 20), (20, 16)], 2 * 8 * 20 * 16, 8 * 20 + 20 * 16 + 8 * 16),
        (torch.add, [(8, 20), (20,)], 8 * 20, 2 * 8 * 20 + 20),
        (lambda x: x.sum(1), [(8, 20)], 8 * 20, 8 * 20 + 8),
        (lambda x: x[::2] * 3, [(8, 20)], 4 * 20, 2 * 4 * 20),
        (lambda x: x.mul_(3), [(50,)], 50, 2 * 50),
        (attend, [(1, 2, 32, 8)] * 3, 2 * (32 * 33 // 2) * (4 * 8 + 18), 4 * 2 * 32 * 8),
    ],
)
def test_flops_and_bytes_are_counted(function, shapes, flops, elements):
    kernel = explain(function, *map(torch.zeros, shapes)).kernels[0]
    assert (kernel.flops, kernel.bytes) == (pytest.approx(flops), 4 * elements)


def test_an_int8_product_counts_each_number_and_reads_fewer_bytes():
    model, x = nn.Linear(512, 256, bias=False), torch.randn(16, 512)
    product = explain(model, x, options={"quantize": "int8"}).kernels[-1]
    assert product.flops == pytest.approx(2 * 16 * 512 * 256, rel=0.01)
    assert product.bytes < model.weight.nbytes / 2


def test_a_graph_that_runs_at_several_sizes_adds_them_up():
    def double(x):
        torch._dynamo.graph_break()
        return x * 2

    def function(first, second):
        return double(first), double(second)

    [kernel] = explain(function, torch.randn(50), torch.randn(70), dynamic=True).kernels
    assert (kernel.name, kernel.runs, kernel.flops) == ("map_n_mul", 2, 120)


def test_a_scalar_kernel_is_not_called_vectorised():
    report = explain(lambda x: (x * 2).argsort(), torch.randn(256))
    kinds = {kernel.name.partition("_")[0]: kernel.is_vectorised for kernel in report.kernels}
    assert kinds == {"map": True, "sort": False}
    assert 0 < report.vectorised_share < 1


@pytest.mark.filterwarnings("ignore:Firesteel falls back")
def test_graph_breaks_and_fallbacks_are_listed():
    def function(x):
        x = torch.conv_tbc(x[None] + 1, x[None], x[0]).sin()
        return x.cos() if x.sum() > -100 else x

    report = explain(function, torch.eye(3), options={"fallback": True})
    first = function.__code__.co_firstlineno
    [broken], [fallback] = report.graph_breaks, report.fallbacks
    assert (report.graphs, broken.source) == (2, f"test_explain.py:{first + 2}")
    assert fallback.what.startswith("aten.conv_tbc")
    assert fallback.source == f"test_explain.py:{first + 1}"
    assert f"{broken.source}: {broken.what}" in str(report)


def test_a_plan_with_a_loop_and_a_size_from_data():
    def function(x):
        [y] = torch.while_loop(lambda y: y.sum() < 99, lambda y: (y * 2,), (x,))
        return y[y > 0].sin()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        report = explain(function, torch.eye(3))
    assert (report.graphs, report.fallbacks) == (1, ())
    assert any(name == "aten.sin.default" for k in report.kernels for name, _ in k.operators)


def test_a_training_step_has_its_backward_kernels():
    model = nn.Linear(16, 8)
    with torch.enable_grad():
        forward = explain(model, torch.randn(4, 16))
        step = explain(lambda x: model(x).square().sum().backward(), torch.randn(4, 16))
    assert "torch.no_grad()" in str(forward)
    assert sum(kernel.name.startswith("product") for kernel in step.kernels) == 2


def test_a_call_without_kernels():
    report = explain(lambda x: x, torch.ones(1))
    assert report.kernels == ()
    assert "nothing was compiled" in str(report)
    assert "nothing was compiled" in report._repr_html_()


def test_it_leaves_the_users_compiled_code_alone():
    model, x = nn.Linear(8, 8), torch.randn(2, 8)
    compiled = compile_strictly(model)
    compiled(x)
    assert "compiled anew" in str(explain(compiled, x))
    activity = Activity()
    compiled(x)
    assert (activity.graphs, activity.native_calls) == (0, 1)


def test_a_report_does_not_keep_the_model():
    model = nn.Linear(8, 8)
    report = explain(model, torch.randn(2, 8), options={"freeze": True})
    weight = weakref.ref(model.weight)
    del model
    torch.compiler.reset()
    gc.collect()
    assert weight() is None
    assert "Assembly" in report._repr_html_()


def test_mistakes_are_named(blocks, tmp_path):
    with pytest.raises(TypeError, match="firesteel explain"):
        firesteel.explain("model.pt2")
    with pytest.raises(ValueError, match="runs"):
        firesteel.explain(torch.sin, torch.ones(1), runs=0)
    with pytest.raises(ValueError, match="unknown option 'frieze'"):
        explain(torch.sin, torch.ones(1), options={"frieze": True})
    with pytest.raises(OSError, match="missing"):
        blocks.save_html(tmp_path / "missing" / "report.html")


def test_the_page_is_whole_and_loads_nothing(blocks, tmp_path):
    blocks.save_html(tmp_path / "report.html")
    markup = (tmp_path / "report.html").read_text(encoding="utf-8")
    page = Page(markup)
    identities = {attributes.get("id") for _, attributes in page.tags}
    links = {attributes["href"] for _, attributes in page.tags if "href" in attributes}
    assert {"roofline", "timeline", "kernel5"} <= identities
    assert {link.removeprefix("#") for link in links} <= identities
    assert not re.search(r"https?:|src=|url\(|@import", markup)
    assert [tag for tag, _ in page.tags].count("circle") == 3
    for words in ("aten.gelu.default", "the reader is a product", "parallel i", "\tret"):
        assert words in page.text

    [(tag, frame)] = Page(blocks._repr_html_()).tags
    assert (tag, frame["srcdoc"], frame["sandbox"]) == ("iframe", markup, "allow-scripts")


def test_names_from_the_model_stay_text(tmp_path):
    scope = {"nn": nn, "MARKUP": MARKUP}
    source = "def forward(self, x): return self.layers[MARKUP](x).relu()"
    exec(compile(source, "<i onclick=x>\x1b[2J.py", "exec"), scope)
    model = type(MARKUP, (nn.Module,), {"forward": scope["forward"]})()
    model.layers = nn.ModuleDict({MARKUP: nn.Linear(4, 4)})
    report = explain(model, torch.randn(2, 4))
    report.save_html(tmp_path / "report.html")

    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert f"<i onclick=x>?[2J.py:1 in layers.{MARKUP}" in page.text
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("img"), tags.count("script")) == (0, 1)
    assert not any(name.startswith("on") for _, attributes in page.tags for name in attributes)
    assert "\x1b" not in str(report)


def test_the_log_prints_each_stage(capfd, monkeypatch):
    for topics in (
        "",
        "graph, fusion,loops,schedules,llvm,time",
    ):  # The first fills the disk cache.
        monkeypatch.setenv("FIRESTEEL_LOG", topics)
        torch.compiler.reset()
        check(lambda x, w: x.exp() @ w, (torch.randn(4, 5), torch.randn(5, 3)))
    stages = (
        r"matmul\(",
        r"kernel 0: map_20_exp\n  holds aten.exp.default at test_explain.py:\d+\n  stops before",
        "parallel i",
        "product_4x3x5_matmul: product tile_rows=",
        "define .*product_4x3x5_matmul",
        "compiled in",
    )
    assert re.search(".*".join(stages), capfd.readouterr().err, re.DOTALL)


def test_graphs_and_kernels_show_in_the_profiler():
    table, x = torch.randn(9, 64), torch.arange(8)
    compiled = compile_strictly(lambda x: (table[x] @ table.T).relu())
    expected = compiled(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with pytest.raises(IndexError):
            compiled(x + 9)
        torch.testing.assert_close(compiled(x), expected)
    failed, graph = (event for event in profile.events() if "firesteel::graph" in event.name)
    names = [event.name for event in graph.cpu_children]
    assert names[0].endswith("_index")
    assert names[-1] == "firesteel::product_8x9x64_matmul_relu"
    assert [event.name for event in failed.cpu_children] == names[:1]
