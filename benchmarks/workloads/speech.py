"""Streaming speech from sound and lips: the exported program of examples/stream_speech.py."""

import copy
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import stream_speech
import torch
from audio_visual import (
    FRAME_RATE,
    FRAME_SAMPLES,
    MOST_TOKENS_IN_FRAME,
    Sizes,
    StreamingRecognizer,
    push,
)
from torch import Tensor

import firesteel
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, LIVE, require_agreement
from benchmarks.timing import take_turns
from benchmarks.workload import Workload, build

# People say about four tokens of a vocabulary of this size in a second.
TOKENS_IN_FRAME = 4 / FRAME_RATE
FRAMES = 256
SIZES = {
    "64 frames": Sizes(),
    "8 frames": dataclasses.replace(Sizes(), segment=8),
}

COLUMNS = (
    Column(EAGER, "eager"),
    Column(LIVE, "Firesteel"),
    Column("speedup", "vs eager", RATIO),
    Column("real_time", "of real time", "{:.1%}"),
    Column("tokens", "tokens a second"),
    Column("error", "error", "{:.1e}"),
)


def run(request: Request) -> Rows:
    rows = ((name, _measure(sizes, request.rounds)) for name, sizes in SIZES.items())
    return tabulate("Streaming speech, ms for a segment", COLUMNS, rows)


def random_segment(sizes: Sizes) -> tuple[Tensor, Tensor]:
    """Loudness and brightness change from frame to frame."""
    sound = torch.randn(sizes.segment, FRAME_SAMPLES) * torch.rand(sizes.segment, 1)
    lips = torch.rand(sizes.segment, sizes.picture, sizes.picture) * torch.rand(sizes.segment, 1, 1)
    return sound.flatten(), (255 * lips).byte()


@torch.no_grad()
def talkative_model(
    sizes: Sizes, segments: Sequence[tuple[Tensor, Tensor]], tokens_in_frame: float
) -> StreamingRecognizer:
    """Random weights, but for biases that let about so many tokens through on these segments."""
    with torch.random.fork_rng([]):
        weights = build(
            lambda: Workload(StreamingRecognizer(sizes), segments[0])
        ).model.state_dict()
        trial, model = StreamingRecognizer(sizes).eval(), StreamingRecognizer(sizes).eval()
    trial.load_state_dict(weights)
    parts = trial.model
    # A strong predictor with random weights would fall silent for good, or never.
    for parameter in parts.predictor.output_layer_norm.parameters():
        parameter *= 0.02
    encodings = [parts.transcriber(push(trial.waiting, trial.features(*s))) for s in segments]
    prediction, _ = parts.predictor(trial.token, trial.predictor_state)
    logits = parts.joiner.linear((torch.cat(encodings) + prediction).relu())
    parts.joiner.linear.bias -= logits.mean(0)  # Or one token would always win.
    logits -= logits.mean(0)
    leads = logits[:, :-1].amax(1) - logits[:, -1]
    parts.joiner.linear.bias[-1] += leads.quantile(1 - tokens_in_frame / MOST_TOKENS_IN_FRAME)
    model.load_state_dict(trial.state_dict())
    return model


def torchaudio_twin(model: StreamingRecognizer) -> Any:
    """torchaudio's transducer, with the model's weights."""
    from torchaudio.models import emformer_rnnt_model

    sizes = model.sizes
    twin = emformer_rnnt_model(
        input_dim=sizes.features,
        encoding_dim=sizes.encoding,
        num_symbols=sizes.symbols,
        segment_length=sizes.segment,
        right_context_length=sizes.right_context,
        time_reduction_input_dim=sizes.width,
        time_reduction_stride=1,
        transformer_num_heads=sizes.heads,
        transformer_ffn_dim=sizes.feed_forward,
        transformer_num_layers=sizes.layers,
        transformer_dropout=0.1,
        transformer_activation="gelu",
        transformer_left_context_length=sizes.left_context,
        transformer_max_memory_size=sizes.memories,
        transformer_weight_init_scale_strategy="depthwise",
        transformer_tanh_on_mem=True,
        symbol_embedding_dim=sizes.predictor,
        num_lstm_layers=sizes.predictor_layers,
        lstm_layer_norm=True,
        lstm_layer_norm_epsilon=1e-3,
        lstm_dropout=0.3,
    )
    twin.load_state_dict(model.model.state_dict())
    return twin.eval()


@torch.no_grad()
def _measure(sizes: Sizes, rounds: int) -> Row:
    torch.manual_seed(1)
    segments = [random_segment(sizes) for _ in range(FRAMES // sizes.segment)]
    model = talkative_model(sizes, segments, TOKENS_IN_FRAME)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "stream.pt2"
        stream_speech.export(copy.deepcopy(model), path)
        program = firesteel.load(path, threads=torch.get_num_threads())
    errors, count = [], 0
    for segment in segments:
        (tokens, encodings), (expected_tokens, expected) = program(*segment), model(*segment)
        errors.append(require_agreement("the stream", [torch.tensor(encodings)], [expected]))
        if tokens.tolist() != expected_tokens.tolist():
            raise RuntimeError("the stream's tokens are not eager's")
        count += len(tokens)

    def streaming(take: Callable[..., object]) -> Callable[[], object]:
        following = itertools.cycle(segments)
        return lambda: take(*next(following))

    row = take_turns({EAGER: streaming(model), LIVE: streaming(program)}, rounds)
    add_ratio(row, "speedup", EAGER, LIVE)
    seconds = sizes.segment / FRAME_RATE
    row["real_time"], row["tokens"] = row[LIVE] / 1e3 / seconds, count / len(segments) / seconds
    return row | {"error": max(errors)}
