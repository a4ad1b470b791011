"""An exported folder: what it holds, what may happen to it, and the interfaces that open it."""

import json
import os
import shutil
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import safetensors.torch
from llm.language_models import check_greedy, generate, log_probabilities, start, tokens

from firesteel.llm._bench import bench, describe
from firesteel.llm._export import export, export_model

CHECKOUT = Path(__file__).parents[3]
BUILD = CHECKOUT / "build" / "dev"


@pytest.fixture
def copy(llama_folder, tmp_path):
    return shutil.copytree(llama_folder, tmp_path / "a copy")


def test_tied_weights_of_16_bits_are_held_once_and_mapped(llama, copy):
    [packed] = (copy / "packed").iterdir()
    written = packed.stat().st_mtime_ns
    engine = start(copy)
    assert engine.statistics()["weight_bytes"] < 1.3 * 2 * llama.num_parameters()
    assert str(packed) in Path("/proc/self/maps").read_text()
    assert packed.stat().st_mtime_ns == written


def test_the_export_leaves_the_model_as_it_was(llama, llama_folder):
    assert log_probabilities(llama, [1, 2]).shape == (2, 203)
    assert {weight.element_size() for weight in llama.parameters()} == {4}


@pytest.mark.parametrize("mishap", ["lost", "cut short", "cannot be written"])
def test_packed_weights_are_made_again(llama, copy, mishap):
    [packed] = (copy / "packed").iterdir()
    size = packed.stat().st_size
    if mishap == "cut short":
        packed.write_bytes(packed.read_bytes()[:1000])
    else:
        shutil.rmtree(packed.parent)
    if mishap == "cannot be written":
        packed.parent.touch()
    check_greedy(llama, start(copy), [tokens(5)])
    assert mishap == "cannot be written" or packed.stat().st_size == size


def test_a_new_export_that_is_copied_over_does_not_get_the_old_packing(llama, copy, tmp_path):
    tuned = deepcopy(llama)
    tuned.lm_head.weight[7] *= -4
    export_model(tuned, tmp_path / "new")
    for name in ("model.json", "program.pt2", "weights.safetensors"):
        shutil.copy(tmp_path / "new" / name, copy)
        os.utime(copy / name, (1, 1))  # It was exported before the old one was last packed.
    check_greedy(tuned, start(copy), [[7, 9, 7]])


def test_edited_weights_do_not_get_the_old_packing(native, copy):
    weights = safetensors.torch.load_file(copy / "weights.safetensors")
    changed = {name: weight.flip(0) for name, weight in weights.items()}
    (copy / "weights.safetensors").unlink()
    safetensors.torch.save_file(changed, copy / "weights.safetensors")
    assert generate(start(copy), tokens(5)) != generate(native, tokens(5))
    assert len(list((copy / "packed").iterdir())) == 1


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 2}, "version 2 of the format"),
        ({"format": "other"}, "not written by"),
        ({"vocabulary_size": 500}, "does not belong"),
        ({"kind": "embedding"}, "does not belong"),
        ({"context_length": -4}, "context_length is -4"),
    ],
)
def test_a_wrong_manifest_is_named(copy, change, complaint):
    path = copy / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=complaint):
        start(copy)


def test_a_manifest_saved_on_windows_opens(copy):
    path = copy / "model.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert start(copy).context_length == 1200


@pytest.mark.parametrize("name", ["model.json", "program.pt2", "weights.safetensors"])
def test_a_broken_or_missing_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-40])
    with pytest.raises(ValueError, match=name):
        start(copy)
    (copy / name).unlink()
    with pytest.raises(ValueError, match=name):
        start(copy)


@pytest.mark.parametrize(
    "option", [{"context_length": 1201}, {"cache_tokens": 3}, {"step_tokens": 0}, {"speculate": 99}]
)
def test_a_bad_option_is_named(llama_folder, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} is"):
        start(llama_folder, **option)


def test_an_export_replaces_only_an_earlier_one(llama, copy, tmp_path):
    with pytest.raises(ValueError, match="neither empty nor an earlier export"):
        export_model(llama, tmp_path)
    with pytest.raises(ValueError, match="its context holds 1200"):
        export_model(llama, copy, context_length=2000)
    running = start(copy)
    (copy / "notes.txt").write_text("mine")
    llama.save_pretrained(tmp_path / "source")
    export(tmp_path / "source", copy, context_length=100)
    assert (copy / "notes.txt").read_text() == "mine"
    assert json.loads((copy / "model.json").read_text())["name"] == "source"
    assert start(copy).context_length == 100
    check_greedy(llama, running, [tokens(5)])


def test_a_checkpoint_that_lacks_weights_is_refused(llama, tmp_path):
    weights = {name: x for name, x in llama.state_dict().items() if "up_proj" not in name}
    llama.save_pretrained(tmp_path / "source", state_dict=weights)
    with pytest.raises(ValueError, match=r"lacks weights .*up_proj"):
        export(tmp_path / "source", tmp_path / "out")


def test_bench(llama_folder):
    result = bench(llama_folder, prompt_tokens=5000, new_tokens=4, streams=2, rounds=1)
    assert result["prompt_tokens"] == 1199
    assert min(result.values()) > 0
    assert "Decode, 2 at once" in describe(result)


def build(source, program):
    if not (BUILD / "libfiresteel.so").exists():
        pytest.skip("it needs the checkout's build")
    flags = ("-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{CHECKOUT}/include", "-o", program)
    linking = (BUILD / "libfiresteel.so", f"-Wl,-rpath,{BUILD}")
    subprocess.run(["cc", *flags, CHECKOUT / source, *linking], check=True)
    return program


def test_the_c_interface(llama_folder, tmp_path):
    program = build("tests/consumers/use_engine.c", tmp_path / "use_engine")
    subprocess.run([program, llama_folder], check=True)


def test_the_example_in_c(native, llama_folder, tmp_path):
    program = build("examples/generate/generate.c", tmp_path / "generate")

    def run(*arguments):
        return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)

    lines = [line.split() for line in run(llama_folder, *tokens(5)).stdout.splitlines()]
    update = native.submit(tokens(5), max_new_tokens=32, temperature=0, logprobs=0).read(
        to_end=True
    )
    assert [int(token) for token, _ in lines] == [token.id for token in update.tokens]
    expected = [token.logprob for token in update.tokens]
    assert [float(logprob) for _, logprob in lines] == pytest.approx(expected, abs=1e-3)
    assert "has the token 999" in run(llama_folder, 999).stderr
    assert "holds no model.json" in run(tmp_path, 1).stderr


def test_python_can_end_while_a_daemon_thread_reads(llama_folder):
    script = """
import os, sys, threading
from firesteel._core import llm
engine = llm.Engine(os.fsencode(sys.argv[1]), threads=1, max_sequences=1)
requests = [engine.submit([1], ignore_eos=True) for _ in range(200)]
def read():
    while True:
        requests[-1].read(0.001)
threading.Thread(target=read, daemon=True).start()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, llama_folder], check=True)
