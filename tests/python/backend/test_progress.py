"""A long compile says so on a terminal, and leaves no trace."""

import os
import pty
import re
import select
import sys
import time

import pytest
import torch
from harness import check

from firesteel import _core, _progress

LINE = r"\x1b\[K\x1b7\x1b\[\?7l firesteel: {}, \d+ s\x1b\[\?7h\x1b8"
ERASE = r"\x1b\[K"


class Screen:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def wait_for_output(self):
        assert select.select([self.reader], [], [], 300)[0]

    def contents(self):
        os.write(self.writer, b"END")
        shown = b""
        while not shown.endswith(b"END"):
            shown += os.read(self.reader, 4096)
        return shown.decode().removesuffix("END")


@pytest.fixture
def attach(monkeypatch):
    """Gives standard error one end of a terminal or a pipe. Every compile counts as long."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FIRESTEEL_LOG", raising=False)
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    files = []

    def attach(open_ends=pty.openpty):
        ends = open_ends()
        files.extend([os.fdopen(ends[0], "rb"), os.fdopen(ends[1], "w")])
        monkeypatch.setattr(sys, "stderr", files[-1])
        return Screen(*ends)

    yield attach
    for file in files:
        file.close()


def test_a_long_compile_shows_one_line_and_erases_it(attach, monkeypatch):
    screen, compile_graph = attach(), _core.compile

    def slowly(*arguments):
        screen.wait_for_output()
        return compile_graph(*arguments)

    monkeypatch.setattr(_core, "compile", slowly)
    check(lambda x: x.sin() + 1, (torch.randn(5),))
    assert re.fullmatch("(" + LINE.format(r"compiling graph \d+") + ")+" + ERASE, screen.contents())


def test_an_error_erases_it_and_names_send_no_commands(attach):
    screen = attach()

    def fail():
        with _progress.progress("a\x1b[2J\n{}\udc80"):
            screen.wait_for_output()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert re.fullmatch("(" + LINE.format(re.escape("a?[2J?{}?")) + ")+" + ERASE, screen.contents())


@pytest.mark.parametrize("case", ["short", "redirected", "dumb"])
def test_nothing_shows(attach, monkeypatch, case):
    screen = attach(os.pipe if case == "redirected" else pty.openpty)
    if case == "short":
        monkeypatch.setattr(_progress, "QUIET_SECONDS", 3600)
    if case == "dumb":
        monkeypatch.setenv("TERM", "dumb")
    with _progress.progress("compiling"):
        time.sleep(0.05)
    assert screen.contents() == ""
