"""Modes, options, environment variables and statistics."""

import platform
import re

import pytest
import torch
from harness import Activity, assert_same, check, compile_strictly, run_script
from torch._dynamo.exc import BackendCompilerFailed

import firesteel


def function(x):
    return (x @ x.t()).relu().sum(0)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mode": "default"},
        {"mode": "reduce-overhead"},
        {"mode": "max-autotune"},
        {"mode": "max-autotune-no-cudagraphs"},
        {"options": {"mode": "max-autotune", "freeze": True}},
    ],
    ids=str,
)
def test_valid_settings(settings):
    activity, x = Activity(), torch.randn(4, 5)
    assert_same(torch.compile(function, backend="firesteel", **settings)(x), function(x))
    assert (activity.graphs, activity.native_calls) == (1, 1)


@pytest.mark.parametrize("mode", ["default", "max-autotune"])
def test_only_max_autotune_times_schedules(mode, monkeypatch):
    monkeypatch.setenv("FIRESTEEL_CACHE_DIR", "")
    before = firesteel.statistics().stage_seconds.get("autotune", 0)
    torch.compile(function, backend="firesteel", mode=mode)(torch.randn(4, 5))
    tuned = firesteel.statistics().stage_seconds.get("autotune", 0) > before
    assert tuned == (mode == "max-autotune")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "quick"}, "unknown mode 'quick'.* default, reduce-overhead, max-autotune"),
        ({"options": {"mode": "quick"}}, "unknown mode 'quick'.* default"),
        ({"options": {"freezing": True}}, "unknown option 'freezing'.* fallback, freeze, mode"),
        ({"options": {"autodiff": "jax"}}, "'autodiff' must be 'firesteel' or 'torch', not 'jax'"),
        ({"options": {"freeze": "no"}}, "'freeze' must be True or False, not 'no'"),
    ],
    ids=str,
)
def test_invalid_settings_are_named(settings, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        torch.compile(function, backend="firesteel", **settings)(torch.randn(4, 5))


def test_statistics():
    before = firesteel.statistics()
    compiled = compile_strictly(function)
    for _ in range(3):
        compiled(torch.randn(4, 5))
    after = firesteel.statistics()
    assert after.graphs == before.graphs + 1
    assert after.native_calls == before.native_calls + 3
    assert after.fallbacks == before.fallbacks
    stages = sum(after.stage_seconds.values()) - sum(before.stage_seconds.values())
    assert 0 < stages <= after.compile_seconds - before.compile_seconds


def test_nothing_is_printed_unasked(capfd, monkeypatch):
    monkeypatch.delenv("FIRESTEEL_LOG", raising=False)
    check(function, (torch.randn(4, 5),))
    assert capfd.readouterr() == ("", "")


def test_the_log_of_compile_times(capfd, monkeypatch):
    monkeypatch.setenv("FIRESTEEL_LOG", "time")
    check(function, (torch.randn(4, 5),))
    assert re.search(r"compiled in [\d.]+ ms\n(.*\n)* +[\d.]+ ms  trace", capfd.readouterr().err)


def test_the_log_of_steps(capfd, monkeypatch):
    monkeypatch.setenv("FIRESTEEL_LOG", "steps")
    check(function, (torch.randn(4, 5),), (torch.randn(4, 5),))
    assert len(re.findall(r"\d+ steps took [\d.]+ ms\n +0 +[\d.]+ us", capfd.readouterr().err)) == 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")
def test_a_narrower_cpu(monkeypatch):
    monkeypatch.setenv("FIRESTEEL_CPU", "sse2")
    check(function, (torch.randn(19, 23),), tolerance=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")
@pytest.mark.parametrize(("name", "message"), [("z80", "z80.*avx2"), ("neon", "cannot run on")])
def test_a_cpu_that_will_not_do(monkeypatch, name, message):
    monkeypatch.setenv("FIRESTEEL_CPU", name)
    with pytest.raises(BackendCompilerFailed, match=f"FIRESTEEL_CPU.*{message}"):
        compile_strictly(function)(torch.randn(4, 5))


def test_it_needs_no_import_no_path_and_no_other_compiler():
    script = """
        import sys, torch
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.GELU()).eval()
        x = torch.randn(1, 3, 9, 9)
        with torch.no_grad():
            compiled = torch.compile(model, backend="firesteel", options={"fallback": False})
            torch.testing.assert_close(compiled(x), model(x))
        assert sys.modules["firesteel"].statistics().native_calls == 1
        assert "torch._inductor.compile_fx" not in sys.modules
    """
    run_script(script, PATH="", FIRESTEEL_CACHE_DIR="")
