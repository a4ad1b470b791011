"""int4: a decode step against int8's, a library's weights, and perplexity against Q4_0."""

import copy
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import firesteel
from benchmarks import generation, int8, models, timing
from benchmarks.exported import command
from benchmarks.peers import Forms
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import require_native_calls
from benchmarks.workload import Workload, build

PROMPT, NEW_TOKENS = 24, 32

STEP = (
    Column(generation.INT8, "int8", "{:.2f}"),
    Column(generation.INT4, "int4", "{:.2f}"),
    Column("gain", "int4 vs int8", RATIO),
    Column("int8_file", "int8 file vs float32", "{:.1%}"),
    Column("int4_file", "int4 file vs float32", "{:.1%}"),
)
PERPLEXITY = (
    Column("float32", "float32", "{:.2f}"),
    Column("int4", "int4", "{:.2f}"),
    Column("q4_0", "Q4_0", "{:.2f}"),
)


def llama_500m() -> Workload:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=1280,
        intermediate_size=3840,
        num_hidden_layers=22,
        num_attention_heads=20,
        num_key_value_heads=4,
        use_cache=False,
    )
    return Workload(LlamaForCausalLM(config), (models.tokens(PROMPT, config.vocab_size),))


def run(request: Request) -> Rows:
    workload = build(llama_500m)
    row = _steps(workload, request.rounds) | _file_shares(workload)
    return tabulate("A Llama of 500M: ms per decode step, and weights", STEP, [("llama", row)])


@torch.no_grad()
def run_accuracy(_: Request) -> Rows:
    rows = ((name, _perplexities(source)) for name, source in int8.LANGUAGE_MODELS.items())
    return tabulate("Perplexity in four bits", PERPLEXITY, rows)


def _steps(workload: Workload, rounds: int) -> Row:
    def writer_for(name: str) -> generation.Writer:
        model, options = workload.model, generation.OPTIONS[name]
        forward = firesteel.compile(model.forward, fallback=False, fullgraph=True, **options)
        return generation.Writer(model, forward)

    writers = {name: writer_for(name) for name in (generation.INT8, generation.INT4)}
    calls = {n: partial(writer, workload.args[0], NEW_TOKENS) for n, writer in writers.items()}
    for name, call in calls.items():
        with require_native_calls():
            call()
        writers[name].steps.clear()
    timing.take_turns(calls, rounds, warm_up=False)
    row = {name: 1e3 * statistics.median(writer.steps) for name, writer in writers.items()}
    add_ratio(row, "gain", generation.INT8, generation.INT4)
    return row


def _file_shares(workload: Workload) -> Row:
    floats = sum(weight.nbytes for weight in workload.model.parameters())
    row = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "llama.pt2")
        torch.export.save(Forms(workload).exported, path)
        for scheme in ("int8", "int4"):
            command("build", path, "--quantize", scheme, "--cpu", "native", "--output", folder)
            row[f"{scheme}_file"] = path.with_suffix(".safetensors").stat().st_size / floats
    return row


def _perplexities(source: str) -> Row:
    torch.compiler.reset()
    model, windows = int8.load_with_text(source)
    options: dict[str, Any] = {"quantize": "int4", "fallback": False}
    with require_native_calls():
        ours = int8.perplexity(torch.compile(model, backend="firesteel", options=options), windows)
    theirs = int8.perplexity(_in_q4_0(model), windows)
    return {"float32": int8.perplexity(model, windows), "int4": ours, "q4_0": theirs}


def _in_q4_0(model: Any) -> Any:
    """With the weights as llama.cpp's own package rounds them.

    That favours Q4_0 twice: llama.cpp also rounds the activations, and gives the head 6 or 8 bits.
    """
    import gguf
    from transformers.pytorch_utils import Conv1D

    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Linear | Conv1D):
            is_head = layer is model.get_output_embeddings()
            kind = gguf.GGMLQuantizationType["Q8_0" if is_head else "Q4_0"]
            rows = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            blocks = gguf.quantize(rows.contiguous().numpy(), kind)
            rows.copy_(torch.from_numpy(gguf.dequantize(blocks, kind)))
    return model
