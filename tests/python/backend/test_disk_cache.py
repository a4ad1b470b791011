"""Machine code is kept between processes, and no fault of the disk costs more than a recompile."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import check, run_script

import firesteel


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRESTEEL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def is_a_hit(function=lambda x: (x @ x).tanh().sum(1), size=9):
    """Compiles afresh, checks the result, and tells whether the code came from the disk."""
    torch.compiler.reset()
    before = firesteel.statistics().cache_hits
    check(function, (torch.randn(size, size),), tolerance=1e-4, dynamic=False)
    return firesteel.statistics().cache_hits > before


def test_the_same_graph_is_a_hit_and_another_is_not(folder):
    assert [is_a_hit(), is_a_hit(), is_a_hit(size=10), is_a_hit()] == [False, True, False, True]
    assert not is_a_hit(lambda x: x * 2)
    assert not is_a_hit(lambda x: x * 3)


def test_a_warm_start_runs_no_pass_forwards_or_backwards(folder):
    def passes_in_a_step():
        torch.compiler.reset()
        before = firesteel.statistics().stage_seconds
        x = torch.randn(9, 9, requires_grad=True)
        compiled = torch.compile(cubed, backend="firesteel", options={"fallback": False})
        compiled(x).backward()
        torch.testing.assert_close(x.grad, 3 * x.detach() ** 2)
        stages = firesteel.statistics().stage_seconds
        return {name for name in passes if stages.get(name) != before.get(name)}

    def cubed(x):
        return (x**3).sum()

    passes = {"rewrite", "schedule", "generate", "plan", "machine code"}
    assert [passes_in_a_step(), passes_in_a_step()] == [passes, set()]


def test_another_line_reuses_the_code_and_is_named_in_errors(folder):
    table, index = torch.ones(4), torch.tensor([9])
    for blank_lines in (0, 1, 0):
        torch.compiler.reset()
        function = eval(compile("\n" * blank_lines + "lambda x, i: x[i]", "model.py", "eval"))
        before = firesteel.statistics().cache_hits
        with pytest.raises(IndexError, match=f"model.py:{blank_lines + 1}"):
            torch.compile(function, backend="firesteel", options={"fallback": False})(table, index)
        assert blank_lines == 0 or firesteel.statistics().cache_hits > before


def test_a_log_of_the_passes_is_printed_on_a_warm_start(folder, monkeypatch, capfd):
    is_a_hit()
    monkeypatch.setenv("FIRESTEEL_LOG", "schedules")
    is_a_hit()
    assert "tile_rows=" in capfd.readouterr().err


def test_graphs_that_differ_only_in_a_literal(folder):
    is_a_hit(lambda x: x * torch.tensor([1.0, 2.0, 3.0]), size=3)
    is_a_hit(lambda x: x * torch.tensor([1.0, 2.0, 4.0]), size=3)


def test_it_is_private(folder):
    is_a_hit()
    assert list(folder.iterdir())
    for path in (folder, *folder.iterdir()):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    is_a_hit()
    folder.chmod(0o777)
    assert not is_a_hit()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
        lambda data: b"\xff" * len(data),
    ],
    ids=["empty", "truncated", "one bit", "overwritten"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    is_a_hit()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [is_a_hit(), is_a_hit()] == [False, True]


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file is in the way")
    assert [is_a_hit(), is_a_hit()] == [False, False]


def test_an_empty_variable_turns_it_off(monkeypatch, tmp_path):
    monkeypatch.setenv("FIRESTEEL_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [is_a_hit(), is_a_hit()] == [False, False]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("variable", "below"), [("XDG_CACHE_HOME", "firesteel"), ("HOME", ".cache/firesteel")]
)
def test_the_default_folder(monkeypatch, tmp_path, variable, below):
    monkeypatch.delenv("FIRESTEEL_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    is_a_hit()
    assert list((tmp_path / below).iterdir())


def test_racing_processes_and_a_full_disk(folder):
    script = """
        import resource, signal, sys, torch
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        if sys.argv[1] == "full":
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        function, x = lambda x: (x @ x).tanh().sum(1), torch.randn(9, 9)
        compiled = torch.compile(function, backend="firesteel", options={"fallback": False})
        torch.testing.assert_close(compiled(x), function(x))
        assert sys.modules["firesteel"].statistics().native_calls == 1
    """
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda disk: run_script(script, disk), ["roomy", "roomy", "full"]))
    assert is_a_hit()
    assert len(list(folder.iterdir())) == 3  # The code, and a plan for each source line.
