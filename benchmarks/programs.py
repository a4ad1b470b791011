"""Whole programs from exported files: a recurrent layer, a spectrogram, a mixture of experts."""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import firesteel
from benchmarks.peers import ONNX_RUNTIME, Forms, fastest_form
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, FROZEN, require_agreement
from benchmarks.timing import take_turns
from benchmarks.workload import Workload

COLUMNS = (
    Column(EAGER, "eager"),
    Column(ONNX_RUNTIME, "ONNX Runtime"),
    Column(FROZEN, "Firesteel"),
    Column("gain", "vs eager", RATIO),
    Column("lead", "vs ONNX Runtime", RATIO),
)


class LogMel(nn.Module):
    """Whisper's features."""

    window: Tensor
    filters: Tensor

    def __init__(self) -> None:
        from transformers import WhisperFeatureExtractor

        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        filters = WhisperFeatureExtractor().mel_filters
        self.register_buffer("filters", torch.from_numpy(filters).float().T.contiguous())

    def forward(self, samples: Tensor) -> Tensor:
        spectrum = torch.stft(samples, 400, 160, window=self.window, return_complex=True)
        logs = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(logs, logs.max() - 8) + 4) / 4


def _lstm(batch: int, steps: int, width: int) -> Workload:
    model = nn.LSTM(width, width, num_layers=2, bidirectional=True)
    return Workload(model.eval(), (torch.randn(steps, batch, width),), {})


def _mixtral(tokens: int) -> Workload:
    """A quarter of Mixtral's widths."""
    from transformers import MixtralConfig, MixtralModel

    config = MixtralConfig(
        hidden_size=1024,
        intermediate_size=3584,
        num_attention_heads=8,
        num_key_value_heads=2,
        num_hidden_layers=1,
        vocab_size=1000,
        use_cache=False,
    )
    return Workload(MixtralModel(config).eval(), (torch.randint(1000, (1, tokens)),), {})


PROGRAMS: dict[str, Callable[[], Workload]] = {
    "LSTM 1 x 200 x 128": partial(_lstm, 1, 200, 128),
    "LSTM 1 x 100 x 256": partial(_lstm, 1, 100, 256),
    "LSTM 16 x 100 x 256": partial(_lstm, 16, 100, 256),
    "log-mel 30 s": lambda: Workload(LogMel(), (torch.randn(1, 480_000),), {}),
    "Mixtral layer, 1 token": partial(_mixtral, 1),
    "Mixtral layer, 128 tokens": partial(_mixtral, 128),
}


def run(request: Request) -> Rows:
    rows = ((name, race(name, request)) for name in PROGRAMS)
    return tabulate("Whole programs from .pt2 files, ms per call", COLUMNS, rows)


def race(name: str, request: Request) -> Row:
    torch.manual_seed(0)
    workload = PROGRAMS[name]()
    expected = workload.run()
    forms = Forms(workload)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "program.pt2"
        torch.export.save(forms.exported, path)
        program = firesteel.load(path, threads=torch.get_num_threads())
        results = [torch.from_numpy(array) for array in program(*forms.inputs)]
        require_agreement(name, results, expected)
    calls: dict[str, Callable[[], object]] = {
        EAGER: workload.run,
        FROZEN: partial(program, *forms.inputs),
    }
    if ONNX_RUNTIME in request.compilers and (call := fastest_form(ONNX_RUNTIME, forms, expected)):
        calls[ONNX_RUNTIME] = call
    row = {ONNX_RUNTIME: math.nan} | take_turns(calls, request.rounds)
    add_ratio(row, "gain", EAGER, FROZEN)
    add_ratio(row, "lead", ONNX_RUNTIME, FROZEN)
    return row
