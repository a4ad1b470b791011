"""Calls compiled code on a GPU, in PyTorch's current stream and with its settings for TF32."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from firesteel import _core, _torch
from firesteel._settings import Settings


def settings_for(settings: Settings, device: torch.device) -> Settings:
    """What a graph on that device is compiled with."""
    if device.type == "cpu":
        return settings
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    options = _core.options_for_gpu(settings, device.index, is_deterministic)
    return Settings(options, settings.observer, gpu=device.index)


class GpuNative:
    """Is called as a NativeCall is. It returns before the GPU is done, as eager does."""

    def __init__(self, graph: _core.Graph, compiled: _core.CompiledGraph, gpu: int) -> None:
        self._gpu = gpu
        self._call = _core.GpuCall(graph, compiled, gpu, functools.partial(_bring, gpu))

    def __call__(self, inputs: tuple[Tensor, ...], parameters: Sequence[int]) -> list[Tensor]:
        return self._run(inputs, parameters, False)[0]

    def timed(
        self, inputs: tuple[Tensor, ...], parameters: Sequence[int]
    ) -> tuple[list[Tensor], list[float], list[int]]:
        return *self._run(inputs, parameters, True), list(parameters)

    def _run(
        self, inputs: tuple[Tensor, ...], parameters: Sequence[int], is_timed: bool
    ) -> tuple[list[Tensor], list[float]]:
        precision = _torch.float32_precision
        previous = _torch.exchange_gpu(self._gpu)
        try:
            return self._call.run(
                inputs,
                parameters,
                _torch.raw_stream(self._gpu),
                precision("cuda", "matmul") == "tf32",
                precision("cuda", "conv") == "tf32",
                is_timed,
            )
        finally:
            _torch.restore_gpu(previous)


def _bring(gpu: int, tensor: Tensor) -> Tensor:
    device = torch.device("cuda", gpu)
    if tensor.dim() == 0:  # Unlike a copy, this waits for nothing and can be captured.
        return torch.full((), tensor.item(), dtype=tensor.dtype, device=device)
    return tensor.detach().to(device)
