"""A whole diffusion pipeline beside eager, and the memory that attention needs."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from benchmarks import models, pipelines, resident, timing
from benchmarks.report import Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, FROZEN, require_agreement, require_native_calls

STEPS, VAE_CHANNELS, TEXT_LAYERS, SAMPLER = 20, (32, 64, 128, 128), 4, "EulerDiscreteScheduler"
LEAST_DECIBELS = 40
# A call takes seconds, so fewer rounds than usual are as steady.
ROUNDS_IN_ONE = 5
POSITIONS, HEADS, DEPTH = (1024, 2048, 4096, 8192, 16384), 4, 64

PIPELINE_COLUMNS = (
    Column(EAGER, "eager", "{:.0f}"),
    Column(FROZEN, "frozen", "{:.0f}"),
    Column("share_of_eager", "share of eager's time", "{:.0%}"),
    Column("psnr", "PSNR, dB"),
)
MEMORY_COLUMNS = (
    Column("peak", "peak growth, MiB"),
    Column("each", "KiB a position", "{:.2f}"),
    Column("scores", "all scores would be, MiB", "{:.0f}"),
)


def run(request: Request) -> Rows:
    row = ("256 px", _measure_pipeline(max(request.rounds // ROUNDS_IN_ONE, 1)))
    times = tabulate(f"Text to image in {STEPS} steps, ms", PIPELINE_COLUMNS, [row])
    return times | tabulate("Memory of attention, with its result", MEMORY_COLUMNS, _attention())


def _draw(pipeline: Any) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    result = pipeline("a spark", num_inference_steps=STEPS, generator=generator, output_type="pt")
    image: Tensor = result.images
    return image


def _measure_pipeline(rounds: int) -> Row:
    torch.compiler.reset()
    eager, compiled = (
        pipelines.assemble(models.load("unet").model, VAE_CHANNELS, TEXT_LAYERS, SAMPLER)
        for _ in range(2)
    )
    options = {"freeze": True, "fallback": False}
    for model in (compiled.text_encoder, compiled.unet, compiled.vae.decoder):
        model.compile(backend="firesteel", options=options, fullgraph=True)
    sampler = compiled.scheduler
    sampler.step = torch.compile(sampler.step, backend="firesteel", dynamic=True)

    expected = _draw(eager)
    if float(expected.std()) < 0.01:
        raise ValueError("the image is blank, so agreeing with it would prove nothing")
    with require_native_calls():
        decibels = -10 * math.log10(float((_draw(compiled) - expected).square().mean()))
    if not decibels >= LEAST_DECIBELS:
        raise RuntimeError(f"the image is only {decibels:.1f} dB from eager's")
    calls = {EAGER: partial(_draw, eager), FROZEN: partial(_draw, compiled)}
    row = timing.take_turns(calls, rounds, warm_up=False) | {"psnr": decibels}
    add_ratio(row, "share_of_eager", FROZEN, EAGER)
    return row


def _attention() -> Iterator[tuple[str, Row]]:
    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return scaled_dot_product_attention(queries, keys, values)

    compiled = torch.compile(attend, backend="firesteel", options={"fallback": False}, dynamic=True)
    compiled(*(torch.randn(1, HEADS, 128, DEPTH) for _ in range(3)))
    for positions in POSITIONS:
        operands = [torch.randn(1, HEADS, positions, DEPTH) for _ in range(3)]
        resident.release_free_memory()
        resident.reset_peak()
        before = resident.mebibytes()
        with require_native_calls(), torch.compiler.set_stance("fail_on_recompile"):
            result = compiled(*operands)
        peak = resident.peak_mebibytes() - before
        first = (operands[0][:, :, :64], *operands[1:])
        require_agreement(f"attention over {positions}", [result[:, :, :64]], [attend(*first)])
        del result
        scores = HEADS * positions**2 * 4 / 2**20
        yield f"{positions:,}", {"peak": peak, "each": 1024 * peak / positions, "scores": scores}
