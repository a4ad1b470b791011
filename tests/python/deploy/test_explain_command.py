"""firesteel explain, and the names that perf is given."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import torch
from exporting import BUILD, TEXT, VISION, command, save

MARKUP = '<img src=x onerror="alert(1)">'


def test_it_prints_a_summary_and_writes_a_page(tmp_path):
    model = torch.nn.Sequential()
    model.add_module("first", torch.nn.Linear(8, 16))
    model.add_module("then", torch.nn.Tanh())
    path = save(tmp_path / f"{MARKUP}.pt2", model, (torch.randn(4, 8),))
    printed = command("explain", path, "--runs", 3, "--html", tmp_path / "page.html").stdout
    assert "2 operators in, 1 kernel out" in printed
    assert re.search(r"product_4x16x8_linear_tanh\n +\w+\.py:\d+ in first\n", printed)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<h1>&lt;img src=x onerror=&quot;alert(1)&quot;&gt;.pt2</h1>" in page
    assert "<img" not in page


def test_it_shows_the_values_inside_a_chosen_product(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.Linear(2, 1))
    model[0].weight.data = torch.tensor([[1.0, 2], [3, 4]])
    path, page = save(tmp_path / "model.pt2", model, (torch.ones(1, 2),)), tmp_path / "page.html"
    np.save(tmp_path / "x.npy", np.float32([[5, 6]]))
    command("explain", path, "-i", tmp_path / "x.npy", "--runs", 1, "--html", page, "--inside", 0)
    [data] = re.findall(r'data-cube="(.*?)"', page.read_text(encoding="utf-8"))
    faces = [bytearray(base64.b64decode(own)) for own in json.loads(html.unescape(data))["faces"]]
    values = [torch.frombuffer(face, dtype=torch.bfloat16).tolist() for face in faces]
    assert values == [[5, 6], [1, 3, 2, 4], [17, 39]]
    assert "needs --html" in command("explain", path, "--inside", 0, status=2).stderr
    assert "at '2'" in command("explain", path, "--html", page, "--inside", 2, status=1).stderr


def test_its_figures_follow_the_sizes():
    def flops(size):
        words = ("explain", TEXT, "--size", f"s0={size}", "--runs", 1, "--json", "--threads", 1)
        report = json.loads(command(*words).stdout)
        assert report["threads"] == 1
        assert report["peak_flops_per_second"] > 0 < report["memory_bytes_per_second"]
        return sum(kernel["flops"] for kernel in report["kernels"] if "linear" in kernel["name"])

    assert flops(6) == 2 * flops(3) > 0


def test_a_page_that_cannot_be_written_is_refused(tmp_path):
    model = Path(shutil.copy(VISION, tmp_path))
    assert "overwrite the model" in command("explain", model, "--html", model, status=2).stderr
    assert model.read_bytes() == VISION.read_bytes()
    assert "absent" in command("explain", model, "--html", tmp_path / "absent/a", status=1).stderr
    assert "file name" in command("explain", model, "--html", "", status=2).stderr


def test_the_command_logs_its_stages():
    environment = os.environ | {"FIRESTEEL_LOG": "fusion,time", "FIRESTEEL_CACHE_DIR": ""}
    log = command("bench", VISION, "--runs", 1, env=environment).stderr
    assert "holds aten.conv2d.default" in log
    assert re.search(r"vision.pt2 compiled in [\d.]+ ms\n(.* cache\n)? +[\d.]+ ms  rewrite", log)


def test_perf_is_told_the_names_of_kernels():
    words = [BUILD / "firesteel", "bench", VISION, "--runs", "1"]
    with subprocess.Popen(words, env=os.environ | {"FIRESTEEL_LOG": "perf"}) as process:
        assert process.wait() == 0
    names = Path(f"/tmp/perf-{process.pid}.map")
    lines = names.read_text()
    names.unlink()
    assert re.search(r"^[\da-f]+ [\da-f]+ firesteel::product_\w+_conv2d\w+_tile", lines, re.M)


def test_it_counts_the_rounds_of_a_recurrent_layer(tmp_path):
    model = torch.nn.LSTM(32, 64, bidirectional=True)
    path = save(tmp_path / "lstm.pt2", model, (torch.randn(200, 1, 32),))
    words = ("explain", path, "--runs", 1, "--threads", 2)
    assert ": 200 rounds\n" in command(*words).stdout
    kernels = json.loads(command(*words, "--json").stdout)["kernels"]
    products = sum(kernel["flops"] for kernel in kernels if kernel["name"].startswith("product"))
    assert 1 <= products / (2 * 200 * 2 * (32 + 64) * 4 * 64) < 1.5


def test_a_branch_that_is_not_taken_costs_nothing(tmp_path):
    def model(x):
        return torch.cond((x * x).sum() > 0, torch.tanh, lambda y: y @ y, (x,))

    words = ("explain", save(tmp_path / "m.pt2", model, (torch.randn(16, 16),)), "--runs", 1)
    assert re.search("control .*: true\n", command(*words).stdout)
    kernels = json.loads(command(*words, "--json").stdout)["kernels"]
    (product,) = (kernel for kernel in kernels if kernel["name"].startswith("product"))
    assert product["runs"] == product["flops"] == product["seconds"] == 0
