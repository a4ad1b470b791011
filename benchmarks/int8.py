"""int8 against Firesteel's float32: speed on random weights, and accuracy on pretrained ones.

The text is the documentation that ships with Python, by the Python Software Foundation.
"""

import math
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import nn

import firesteel
from benchmarks import models
from benchmarks.peers import ONNX_RUNTIME, Call, Forms, onnx_runtime_call
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.timing import take_turns
from benchmarks.workload import Workload, relative_error

TIMED = ("bert", "vit", "resnet50")  # The first row decides which columns the table has.
LANGUAGE_MODELS = {
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "GPT-2": "openai-community/gpt2",
}
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WINDOWS, WINDOW_TOKENS, SENTENCES = 8, 384, 400
# Random weights amplify the error of each layer, but an answer beyond this is another answer.
LARGEST_ERROR = 0.5

SPEED = (
    Column("float32", "float32"),
    Column("int8", "int8"),
    Column(ONNX_RUNTIME, "ONNX Runtime, int8"),
    Column("gain", "against float32", RATIO),
    Column("lead", "against ONNX Runtime", RATIO),
    Column("error", "error", "{:.3f}"),
    Column("peer_error", "its error", "{:.3f}"),
)
PERPLEXITY = (
    Column("float32", "float32", "{:.2f}"),
    Column("int8", "int8", "{:.2f}"),
    Column("change", "change", "{:+.1%}"),
)
LABELS = (
    Column("sentences", "sentences", "{:.0f}"),
    Column("positive", "positive in float32", "{:.0%}"),
    Column("kept", "labels kept", "{:.2%}"),
)


def run(request: Request) -> Rows:
    rows = ((name, _speed(name, request)) for name in TIMED if name in request.models)
    return tabulate("int8, frozen, ms per call", SPEED, rows)


@torch.no_grad()
def run_accuracy(_: Request) -> Rows:
    rows = ((name, _perplexity(source)) for name, source in LANGUAGE_MODELS.items())
    table = tabulate(f"Perplexity on {WINDOWS * WINDOW_TOKENS} tokens", PERPLEXITY, rows)
    return table | tabulate("Sentiment in int8", LABELS, [("DistilBERT", _labels())])


def _both_forms(
    model: nn.Module, use: Callable[[Any], Any], dynamic: bool = False
) -> Iterator[tuple[str, Any, Any]]:
    """The name of each, the compiled model, and what `use` makes of it."""
    for name, scheme in (("float32", None), ("int8", "int8")):
        before = firesteel.statistics()
        options: dict[str, Any] = {"freeze": True, "fallback": False, "quantize": scheme}
        compiled = firesteel.compile(model, dynamic=dynamic, fullgraph=True, **options)
        result = use(compiled)
        after = firesteel.statistics()
        was_quantized = after.quantized_products > before.quantized_products
        if after.native_calls == before.native_calls or was_quantized != bool(scheme):
            raise RuntimeError(f"Firesteel's {name} code did not run")
        yield name, compiled, result


def _speed(name: str, request: Request) -> Row:
    workload = models.load(name)
    expected = workload.run()
    calls: dict[str, Call] = {
        form: partial(workload.run, compiled)
        for form, compiled, _ in _both_forms(workload.model, workload.run)
    }
    errors = {"error": relative_error(calls["int8"](), expected)}
    if errors["error"] > LARGEST_ERROR:
        raise RuntimeError(f"{name} in int8 differs from eager by {errors['error']:.2f}")
    # Its makers advise dynamic quantisation for transformers, and not for convolutions.
    if ONNX_RUNTIME in request.compilers and name != "resnet50":
        calls[ONNX_RUNTIME] = _fastest_onnx_runtime(workload, request.rounds)
        errors["peer_error"] = relative_error(calls[ONNX_RUNTIME](), expected)
    row = take_turns(calls, request.rounds) | errors
    add_ratio(row, "gain", "float32", "int8")
    add_ratio(row, "lead", ONNX_RUNTIME, "int8")
    return row


def _fastest_onnx_runtime(workload: Workload, rounds: int) -> Call:
    """Of the plain and the fused export, after `quantize_dynamic` with its defaults."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    forms = Forms(workload)
    calls = {}
    with tempfile.TemporaryDirectory() as folder:
        for source in (forms.onnx(), forms.fused_onnx()):
            model, path = onnx.load(source), Path(folder) / source.name
            # The quantiser's own inference of shapes disagrees with the exporter's notes.
            del model.graph.value_info[:]
            settings = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            quantize_dynamic(model, path, extra_options=settings)
            calls[source.name] = onnx_runtime_call(path, forms.inputs)
    times = take_turns(calls, min(rounds, 5))
    return calls[min(times, key=times.__getitem__)]


def _paragraphs() -> list[str]:
    """The prose, once each and without headings, lists, tables or code."""
    pieces = (piece for name in sorted(topics) for piece in topics[name].split("\n\n"))
    prose = (piece for piece in pieces if re.match(r"[A-Z].*\.$", piece, re.DOTALL))
    return list(dict.fromkeys(" ".join(piece.split()) for piece in prose if "***" not in piece))


def load_with_text(source: str) -> tuple[Any, list[torch.Tensor]]:
    """A pretrained language model, and windows of tokens."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    text = "\n\n".join(_paragraphs())
    tokens = AutoTokenizer.from_pretrained(source)(text, verbose=False).input_ids
    starts = range(0, len(tokens) - WINDOW_TOKENS, len(tokens) // WINDOWS)
    return model, [torch.tensor([tokens[at : at + WINDOW_TOKENS]]) for at in starts[:WINDOWS]]


def perplexity(model: Any, windows: list[torch.Tensor]) -> float:
    losses = [
        nn.functional.cross_entropy(model(ids, use_cache=False).logits[0, :-1], ids[0, 1:])
        for ids in windows
    ]
    return math.exp(torch.stack(losses).mean())


def _perplexity(source: str) -> Row:
    model, windows = load_with_text(source)
    forms = _both_forms(model, partial(perplexity, windows=windows))
    row = {name: figure for name, _, figure in forms}
    return row | {"change": row["int8"] / row["float32"] - 1}


def _labels() -> Row:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(CLASSIFIER).eval()
    tokenizer = AutoTokenizer.from_pretrained(CLASSIFIER)
    pieces = (piece for text in _paragraphs() for piece in re.split(r"(?<=\.) (?=[A-Z])", text))
    sentences = [piece for piece in pieces if 6 <= len(piece.split()) <= 40][:SENTENCES]
    inputs = [tokenizer(sentence, return_tensors="pt").input_ids for sentence in sentences]

    def label(compiled: Any) -> torch.Tensor:
        return torch.stack([compiled(ids).logits.argmax() for ids in inputs])

    floats, quantized = (labels for *_, labels in _both_forms(model, label, dynamic=True))
    return {
        "sentences": len(sentences),
        "positive": float(floats.double().mean()),
        "kept": float((floats == quantized).double().mean()),
    }
