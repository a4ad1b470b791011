"""The torch.compile backend. PyTorch finds it by the name "firesteel" through an entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from firesteel import _fallback
from firesteel._compiler import matmul_precision
from firesteel._compiler.pipeline import compile_with
from firesteel._settings import read_settings

__all__ = ["compile_graph"]


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. docs/torch-compile.md describes the modes and options."""
    settings = read_settings(mode, options)
    matmul_precision.follow(settings)
    return compile_with(module, example_inputs, settings)


# torch.compiler.reset() calls this.
compile_graph.reset = _fallback.forget_notices  # type: ignore[attr-defined]
