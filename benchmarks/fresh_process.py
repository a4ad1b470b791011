"""Measurements that need a process of their own, with empty caches."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.report import Row
from benchmarks.runners import PEERS


def measure_in(module: str, name: str, contestant: str, caches: str = "") -> Row:
    """Runs a module that ends in a call of `serve`, and returns its figures.

    Processes that are given the same folder of `caches` find what the earlier ones left.
    """
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    with tempfile.TemporaryDirectory(prefix="firesteel-bench-") as folder:
        inductor_cache = Path(folder, "inductor")
        empty_caches = {
            "FIRESTEEL_CACHE_DIR": str(Path(caches or folder, "firesteel")),
            "TORCHINDUCTOR_CACHE_DIR": str(inductor_cache),
            "TMPDIR": folder,  # Inductor keeps precompiled headers here, outside its cache.
        }
        command = [sys.executable, "-m", module, name, contestant, str(torch.get_num_threads())]
        output = subprocess.check_output(command, env=os.environ | empty_caches, text=True)
        if contestant in PEERS:  # Spares the later sections from compiling the same again.
            shutil.copytree(inductor_cache, cache_dir(), dirs_exist_ok=True)
    row: Row = json.loads(output.splitlines()[-1])
    return row


def serve(measure: Callable[[str, str], Row]) -> None:
    """The other end of `measure_in`. The arguments are a model, a contestant and a thread count."""
    name, contestant, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    print(json.dumps(measure(name, contestant)))
