"""examples/tensor_parallel.py, on gloo ranks over loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import sharded_llama
import tensor_parallel
import torch
import transformers


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    folders = [str(Path(__file__).parents[1]), str(Path(tensor_parallel.__file__).parent)]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(folders), prepend=os.pathsep)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)


def run_on_two_ranks(case, folder):
    """This process is the first."""
    with subprocess.Popen([sys.executable, sharded_llama.__file__, "1", folder, case]) as second:
        try:
            sharded_llama.main(0, folder, case)
            assert second.wait(timeout=600) == 0
        finally:
            second.kill()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_two_ranks_give_the_gradients_tokens_and_checkpoint_of_one(tmp_path):
    run_on_two_ranks("training_and_generation", tmp_path)
    model = sharded_llama.llama(seed=1)
    tensor_parallel.load(model, tmp_path / "checkpoint")
    torch.testing.assert_close(model.state_dict(), sharded_llama.llama().state_dict())


@pytest.mark.long
@pytest.mark.parametrize(
    "case", ["through_firesteel_compile", "sharded_sequences_and_loss", "transformers_own_plan"]
)
def test_other_ways_to_shard_and_compile(case, tmp_path):
    run_on_two_ranks(case, tmp_path)


@pytest.mark.long
def test_torchrun_trains_on_two_ranks_and_goes_on_with_three_and_with_one(tmp_path):
    def torchrun(ranks, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}", tensor_parallel.__file__]
        command += [f"--model={tmp_path}", "--prompt=flint", "--reply=16", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    sharded_llama.llama(words=131).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer(extra_ids=0).save_pretrained(tmp_path)
    (tmp_path / "text").write_text("flint and steel " * 20)
    training = f"--train={tmp_path / 'text'}", "--length=32", "--steps=60", "--rate=0.01"
    printed = torchrun(2, *training, f"--save={tmp_path / 'tuned'}")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses[-1] < losses[0] / 4
    # Before the training, it would have said any bytes.
    reply = printed[printed.index("flint</s>") :]
    assert set(reply.removeprefix("flint</s>")) <= set("flint and steel\n")
    for ranks in (3, 1):
        assert torchrun(ranks, f"--load={tmp_path / 'tuned'}") == reply
