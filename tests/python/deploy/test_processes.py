"""Forks, static programs, small stacks, bound threads and signals."""

import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import numpy
import pytest
import torch
from exporting import BUILD, CONSUMERS, TEXT, VISION, command, execute, recorded, save
from harness import run_script
from torch import nn

SMALL_STACK_KIB = max(32, os.sysconf("SC_THREAD_STACK_MIN") >> 10)


class Block(nn.Module):
    """Has a kernel of each form, and is worth several threads."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(nn.Conv2d(3, 32, 3), nn.Conv2d(32, 32, 3, groups=32))
        self.linear = nn.Linear(32, 32)

    def forward(self, x):
        y = self.linear(self.convolutions(x).flatten(2).mT)[:, None]
        return nn.functional.scaled_dot_product_attention(y, y, y).sort().values.erf().mean()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with model.pt2 and its static library, and eager's result for ones."""
    folder = tmp_path_factory.mktemp("built")
    torch.manual_seed(0)
    module, ones = Block(), torch.ones(1, 3, 20, 20)
    path = save(folder / "model.pt2", module, (ones,))
    command("build", path, "--output", folder, "--emit", "static", "--cpu", "native")
    return folder, module(ones).item()


@pytest.mark.parametrize("flags", [[], ["-static"], ["-Wl,--no-as-needed", "-fopenmp"]], ids=str)
def test_a_library_has_its_threads_on_a_small_stack_and_in_a_daemon(built, flags):
    folder, expected = built
    source = CONSUMERS / "run_in_thread.c"
    execute("cc", *flags, "-I.", source, "libmodel.a", "-lstdc++", "-lm", "-pthread", cwd=folder)
    for more in ([], ["fork"]):
        value, added = execute("./a.out", SMALL_STACK_KIB, *more, cwd=folder).stdout.split()
        assert (float(value), added) == (pytest.approx(expected, abs=1e-5), "2")


PRELUDE = """
import ctypes, os, signal, sys, threading, numpy

path, expected = sys.argv[1], float(sys.argv[2])

def added_threads(program):
    before = len(os.listdir("/proc/self/task"))
    assert abs(program()(numpy.ones((1, 3, 20, 20), "f4")) - expected) < 1e-5
    return len(os.listdir("/proc/self/task")) - before

def in_child(action):
    if os.fork() == 0:
        signal.alarm(100)
        os._exit(not action())
    assert os.wait()[1] == 0
"""


def run_python(built, source, **environment):
    return run_script(PRELUDE + source, built[0] / "model.pt2", built[1], **environment)


def test_a_child_may_import_firesteel_after_its_parent_had_a_team(built):
    source = """
nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL("libgomp.so.1").GOMP_parallel(nothing, None, 3, 0)
in_child(lambda: added_threads(lambda: __import__("firesteel").load(path, threads=3)) >= 2)
"""
    run_python(built, source)


def test_a_fork_while_another_thread_calls(built):
    source = """
import firesteel
program = firesteel.load(path, threads=2)

def call_forever():
    while True:
        added_threads(lambda: program)

threading.Thread(target=call_forever, daemon=True).start()
for _ in range(10):
    in_child(lambda: added_threads(lambda: program) == 1)
os._exit(0)
"""
    run_python(built, source)


def test_loading_needs_no_large_stack(built):
    source = """
import firesteel
from concurrent.futures import ThreadPoolExecutor
threading.stack_size(64 << 10)
ThreadPoolExecutor().submit(added_threads, lambda: firesteel.load(path)).result()
"""
    run_python(built, source, FIRESTEEL_CACHE_DIR="")


def test_binding_threads_leaves_the_default_count(built):
    def threads(**environment):
        words = ("bench", built[0] / "model.pt2", "--runs", 1, "--json")
        return json.loads(command(*words, env=environment).stdout)["threads"]

    # As PyTorch does, this loads OpenMP first, which binds the main thread to one core.
    for binding in ("close", "spread"):
        assert threads(LD_PRELOAD="libgomp.so.1", OMP_PROC_BIND=binding) == threads()
    one_place = f"{{{min(os.sched_getaffinity(0))}}}"
    assert threads(LD_PRELOAD="libgomp.so.1", OMP_PLACES=one_place) == 1
    assert threads(OMP_NUM_THREADS="3,1") == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(tmp_path, monkeypatch, number):
    monkeypatch.chdir(tmp_path)

    def interrupt(words, awaited):
        before = set(Path().rglob("*"))
        process = subprocess.Popen(
            [BUILD / "firesteel", *words],
            env=os.environ | {"TMPDIR": str(tmp_path)},
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        )
        while not list(Path().glob(awaited)):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        assert process.wait(60) == -number
        assert set(Path().rglob("*")) == before

    # A pipe without a reader stops the command while it has a draft.
    os.mkfifo("vision.h")
    Path("libvision.so").write_text("earlier")
    interrupt(["build", VISION, "--output", ".", "--cpu", "native"], ".firesteel-*")
    assert Path("libvision.so").read_text() == "earlier"
    os.mkfifo("pipe.npy")
    numpy.savez("x.npz", *recorded(TEXT)[0])
    interrupt(["run", TEXT, "-i", "x.npz", "-o", "y.npy", "-o", "pipe.npy"], ".firesteel-*")

    # The linker's child holds a pipe open, which ends when it does.
    os.mkfifo("alive")
    reader = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)
    Path("linker").write_text('#!/bin/sh\nexec 3>alive\nsleep 600 &\n: >"$TMPDIR/begun"\nwait\n')
    Path("linker").chmod(0o700)
    interrupt(["build", VISION, "--output", "new/out", "--linker", "./linker"], "**/begun")
    assert select.select([reader], [], [], 60)[0] and os.read(reader, 1) == b""
    os.close(reader)
