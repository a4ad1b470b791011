"""DistributedDataParallel and fully_shard, on two gloo ranks over loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("autodiff", ["firesteel", pytest.param("torch", marks=pytest.mark.long)])
def test_two_ranks_reach_the_weights_of_one_process(autodiff, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    harnesses = str(Path(__file__).parents[1])
    path = os.pathsep.join([harnesses, *filter(None, [os.environ.get("PYTHONPATH")])])
    result = subprocess.run(
        [*torchrun, *rendezvous, Path(__file__).with_name("two_ranks.py"), tmp_path, autodiff],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("agrees") == 4
