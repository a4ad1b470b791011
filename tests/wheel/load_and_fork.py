"""Runs the archive sys.argv[1] with NumPy alone, also in children that fork during a call."""

import importlib.util
import os
import signal
import sys
import threading

import numpy

import firesteel

assert importlib.util.find_spec("torch") is None
recorded = numpy.load(sys.argv[1].removesuffix(".pt2") + ".npz")
tokens, bias, logits, _ = recorded.values()
program = firesteel.load(sys.argv[1])


def check():
    numpy.testing.assert_allclose(
        program(tokens, bias=bias)["logits"], logits, rtol=1e-5, atol=1e-5
    )


def call_forever():
    while True:
        program(tokens, bias=bias)


check()
try:
    program(tokens[None], bias=bias)
    sys.exit("wrong shapes were accepted")
except ValueError:
    pass

threading.Thread(target=call_forever, daemon=True).start()
for _ in range(20):
    if os.fork() == 0:
        signal.alarm(100)
        check()
        os._exit(0)
    assert os.wait()[1] == 0
os._exit(0)
