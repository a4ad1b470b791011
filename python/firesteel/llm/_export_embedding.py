"""A sentence-transformers model as one module, from the tokens of a text to its embedding."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from firesteel.llm._export_causal import Unfit

# Gives the path of one of the model's files, or None if it has none of that name.
FindFile = Callable[[str], str | None]


def weighted_mean(states: Tensor) -> Tensor:
    weights = torch.arange(1, states.shape[0] + 1, dtype=states.dtype)[:, None]
    return (states * weights).sum(0) / weights.sum()


# By sentence-transformers' name: its older flag and the formula, in the order of concatenation.
POOLINGS: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "cls": ("cls_token", lambda states: states[0]),
    "max": ("max_tokens", lambda states: states.amax(0)),
    "mean": ("mean_tokens", lambda states: states.mean(0)),
    "mean_sqrt_len_tokens": (
        "mean_sqrt_len_tokens",
        lambda states: states.sum(0) * torch.ones_like(states[:, 0]).sum().rsqrt(),
    ),
    "weightedmean": ("weightedmean_tokens", weighted_mean),
    "lasttoken": ("lasttoken", lambda states: states[-1]),
}


class Normalize(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.nn.functional.normalize(x, dim=-1)


class Embedder(torch.nn.Module):
    def __init__(self, model: Any, poolings: list[str], head: list[torch.nn.Module]) -> None:
        super().__init__()
        self.model = model
        self.poolings = poolings
        self.head = torch.nn.Sequential(*head)

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.model(input_ids=tokens[None]).last_hidden_state[0]
        pooled = torch.cat([POOLINGS[name][1](states) for name in self.poolings])
        embedding: Tensor = self.head(pooled[None])
        return embedding


def read_settings(find: FindFile, name: str) -> Any:
    path = find(name)
    return {} if path is None else json.loads(Path(path).read_bytes())


def poolings_in(settings: dict[str, Any]) -> list[str]:
    flagged = [name for name, (flag, _) in POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]
    stated = settings.get("pooling_mode") or flagged
    names = [stated] if isinstance(stated, str) else list(stated)
    if not names or not set(names) <= POOLINGS.keys():
        raise Unfit(f"its pooling is {names or 'not stated'}, and not among {', '.join(POOLINGS)}")
    return names


def dense_layers(find: FindFile, folder: str) -> list[torch.nn.Module]:
    settings = read_settings(find, f"{folder}/config.json")
    weights = find(f"{folder}/model.safetensors")
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if weights is None or activation not in ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid"):
        raise Unfit(f"its layer {folder} lacks model.safetensors, or has an unknown activation")
    linear = torch.nn.Linear(
        settings["in_features"], settings["out_features"], settings.get("bias", True)
    )
    torch.nn.ModuleDict({"linear": linear}).load_state_dict(safetensors.torch.load_file(weights))
    return [linear, getattr(torch.nn, activation)()]


def make_embedder(model: Any, find: FindFile) -> Embedder:
    modules = read_settings(find, "modules.json")
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise Unfit(
            f"its modules are {', '.join(kinds)}, and not a Transformer and a Pooling that only "
            "Dense and Normalize follow"
        )
    head: list[torch.nn.Module] = []
    for kind, module in zip(kinds[2:], modules[2:], strict=True):
        head += dense_layers(find, module["path"]) if kind == "Dense" else [Normalize()]
    poolings = poolings_in(read_settings(find, f"{modules[1]['path']}/config.json"))
    if hasattr(model.config, "use_cache"):
        model.config.use_cache = False
    return Embedder(model, poolings, head).eval()


def trace(embedder: torch.nn.Module, context_length: int) -> torch.export.ExportedProgram:
    tokens = torch.ones(min(5, context_length), dtype=torch.long)
    return torch.export.export(embedder, (tokens,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
