"""ONNX Runtime and OpenVINO, on as many threads as PyTorch has, and by default in float32.

Each engine can take a model in more than one form. All are built, and the fastest that agrees with
eager is the contestant. Converting takes minutes, so the forms are kept in build/peers.
"""

import functools
import hashlib
import logging
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.timing import take_turns
from benchmarks.workload import TOLERANCE, Workload, relative_error, tensors_in

ONNX_RUNTIME = "onnxruntime"
OPENVINO = "openvino"
ENGINES = (ONNX_RUNTIME, OPENVINO)

FOLDER = Path(__file__).parent.parent / "build" / "peers"
LIBRARIES = ("torch", "onnxscript", "openvino", "diffusers", "timm", "torchvision", "transformers")
HEATS = 3

Call = Callable[[], list[Tensor]]


class _Flat(nn.Module):
    """The workload's model from positional tensors to a tuple, which every exporter takes."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.model = workload.model
        self.positional = len(workload.args)
        self.keywords = list(workload.kwargs)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        keywords = dict(zip(self.keywords, inputs[self.positional :], strict=True))
        return tuple(tensors_in(self.model(*inputs[: self.positional], **keywords)))


class Forms:
    """A workload's files for the engines, each written when it is first asked for."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.inputs = (*workload.args, *workload.kwargs.values())
        digest = hashlib.sha256(repr(workload.model).encode())
        digest.update(repr([tensor.shape for tensor in self.inputs]).encode())
        digest.update(repr([metadata.version(name) for name in LIBRARIES]).encode())
        for weight in workload.model.parameters():
            digest.update(repr(weight.flatten()[:4].tolist()).encode())
        self.folder = FOLDER / f"{type(workload.model).__name__}-{digest.hexdigest()[:12]}"

    def onnx(self) -> Path:
        def write(path: Path) -> None:
            logging.getLogger("torch.onnx").setLevel(logging.ERROR)
            try:
                torch.onnx.export(self.exported, (), path, verbose=False, external_data=False)
            except torch.onnx.OnnxExporterError:  # The older exporter takes some that this cannot.
                torch.onnx.export(_Flat(self.workload).eval(), self.inputs, path, dynamo=False)

        return self._kept("plain.onnx", write)

    def fused_onnx(self) -> Path:
        """With ONNX Runtime's own operators for attention, norms and activations."""

        def write(path: Path) -> None:
            from onnxscript import ir
            from onnxscript.rewriter.ort_fusions import optimize_for_ort

            ir.save(optimize_for_ort(ir.load(self.onnx()))[0], path)

        return self._kept("fused.onnx", write)

    def openvino(self) -> Path:
        """Straight from PyTorch, which keeps attention as one operator."""

        def write(path: Path) -> None:
            converted = _openvino().convert_model(self.exported)
            converted.reshape({at: list(tensor.shape) for at, tensor in enumerate(self.inputs)})
            _openvino().save_model(converted, path, compress_to_fp16=False)

        return self._kept("model.xml", write)

    def pt2(self) -> Path:
        return self._kept("program.pt2", lambda path: torch.export.save(self.exported, path))

    @functools.cached_property
    def exported(self) -> torch.export.ExportedProgram:
        with torch.no_grad():
            return torch.export.export(_Flat(self.workload).eval(), self.inputs)

    def _kept(self, name: str, write: Callable[[Path], None]) -> Path:
        path, finished = self.folder / name, self.folder / f"{name}.finished"
        if not finished.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with warnings.catch_warnings(action="ignore"):
                write(path)
            finished.touch()
        return path


def onnx_runtime_call(path: Path, inputs: tuple[Tensor, ...]) -> Call:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: [torch.from_numpy(array) for array in session.run(None, feed)]


def openvino_call(path: Path, inputs: tuple[Tensor, ...], exact: bool) -> Call:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    if exact:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = _openvino().Core().compile_model(path, "CPU", settings).create_infer_request()
    feed = [tensor.numpy() for tensor in inputs]

    def call() -> list[Tensor]:
        outputs = request.infer(feed, share_inputs=True, share_outputs=True)
        return [torch.from_numpy(array) for array in outputs.to_tuple()]

    return call


def fastest_form(
    engine: str,
    forms: Forms,
    expected: list[Tensor],
    tolerance: float = TOLERANCE,
    exact: bool = True,
) -> Call | None:
    """None if the engine runs no form of the model with eager's answer.

    Unless `exact`, OpenVINO chooses its own precision.
    """
    start = (
        onnx_runtime_call
        if engine == ONNX_RUNTIME
        else functools.partial(openvino_call, exact=exact)
    )
    own_form = forms.fused_onnx if engine == ONNX_RUNTIME else forms.openvino
    calls: dict[str, Call] = {}
    for form in (forms.onnx, own_form):
        try:
            call = start(form(), forms.inputs)
            error = relative_error(call(), expected)
            if error > tolerance:
                raise RuntimeError(f"it differs from eager by {error:.1e}")
            calls[form.__name__] = call
        except ImportError:
            raise
        except Exception as failure:  # Converters and engines raise types of their own.
            reason = str(failure).strip().partition("\n")[0][:200]
            print(f"{engine} cannot use the form {form.__name__}: {reason}", file=sys.stderr)
    return _winner(calls) if calls else None


def _winner(calls: Mapping[str, Call]) -> Call:
    times = take_turns(calls, HEATS) if len(calls) > 1 else dict.fromkeys(calls, 0.0)
    return calls[min(times, key=times.__getitem__)]


def _openvino() -> Any:
    # Without this package OpenVINO reports nothing to its maker.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino
