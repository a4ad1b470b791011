"""Holds firesteel.compile against eager, and tells whether a call has run the Python."""

import sys
import warnings
from contextlib import contextmanager

import torch
from harness import Activity, check_call

import firesteel


def compile_whole(function, **options):
    return firesteel.compile(function, fallback=False, fullgraph=True, **options)


def check(function, *calls, graphs=None, **options):
    """Every call must take the quick path, and give eager's results, layouts and writes."""
    activity, compiled = Activity(), compile_whole(function, **options)
    for args in calls:
        check_call(function, compiled, args)
    assert activity.native_calls >= len(calls)
    assert graphs is None or activity.graphs == graphs
    return compiled


def runs_python(code, call):
    """Whether `call` enters the function `code`."""
    entered = []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(None)
    return code.__code__ in entered


@contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Firesteel compiled nothing")
        yield


def randn(*shape):
    return (torch.randn(shape),)
