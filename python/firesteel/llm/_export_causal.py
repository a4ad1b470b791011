"""A causal model of transformers as one step of the engine: a flat batch of tokens.

Nothing here knows an architecture. Tokens meet only in attention, which models call through
transformers' interface, so that call becomes an operator and all else is traced as it is.
"""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

IMPLEMENTATION = "firesteel_paged"
# Tensors that models hand to attention, and that have no bearing on its result.
IGNORED_ARGUMENTS = {"position_ids", "cache_position", "logits_to_keep", "input_ids"}
PROBED_QUERIES = 64
TRIAL_LENGTHS = (7, 4)
# Relative to the logits. Another order of the sums stays far below it.
TRIAL_TOLERANCE = 1e-3


class Unfit(Exception):
    """Why the engine cannot run a model."""


@torch.library.custom_op("firesteel_llm::attention", mutates_args=())
def paged_attention(
    query: Tensor, key: Tensor, value: Tensor, window: int, scale: float, softcap: float
) -> Tensor:
    """The tensors are [tokens, heads, size]. A window or a softcap of 0 stands for none."""
    raise NotImplementedError("only Firesteel's engine has the keys and values of earlier steps")


@paged_attention.register_fake
def _describe_result(
    query: Tensor, key: Tensor, value: Tensor, window: int, scale: float, softcap: float
) -> Tensor:
    return query.new_empty(query.shape[0], query.shape[1], value.shape[2])


@dataclass
class Window:
    """What a mask turns out to say: a query sees so many keys, or with 0 all earlier ones."""

    keys: int


class Attention:
    """Answers one model's calls. A first run learns each call's window from the model's masks."""

    def __init__(self, context_length: int) -> None:
        self.context_length = context_length
        self.is_learning = True
        self.windows: list[int] = []
        self.calls = 0
        # For a run in PyTorch: the sequence and the position of each token.
        self.places: tuple[Tensor, Tensor] | None = None

    def mask(self, mask_function: Callable[..., Tensor]) -> Window | None:
        if not self.is_learning:
            return None
        keys = torch.arange(self.context_length)
        queries = torch.linspace(0, self.context_length - 1, PROBED_QUERIES).long()[:, None]
        zero = torch.zeros(1, 1, dtype=torch.long)
        seen = mask_function(zero, zero, queries, keys[None])
        window = int(seen[-1].sum())
        if not torch.equal(seen, (keys <= queries) & (keys > queries - window)):
            raise Unfit("its mask is neither causal nor a sliding window")
        return Window(0 if window == self.context_length else window)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: object, options: dict[str, Any]
    ) -> Tensor:
        for name, option in options.items():
            if isinstance(option, Tensor) and name not in IGNORED_ARGUMENTS:
                raise Unfit(f"its attention takes the tensor '{name}'")
        if isinstance(mask, Tensor):
            raise Unfit("it computes a mask or a bias of its own for attention")
        if self.is_learning:
            stated = options.get("sliding_window") or 0
            self.windows.append(mask.keys if isinstance(mask, Window) else stated)
        window = self.windows[self.calls]
        self.calls += 1
        scale = options.get("scaling")
        scale = query.shape[-1] ** -0.5 if scale is None else float(scale)
        softcap = float(options.get("softcap") or 0)
        query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
        if self.places is None:
            result: Tensor = paged_attention(query, key, value, window, scale, softcap)
            return result[None]

        sequences, positions = self.places
        distances = positions[:, None] - positions
        seen = (sequences[:, None] == sequences) & (distances >= 0)
        if window:
            seen &= distances < window
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
        scores = torch.einsum("qhd,khd->hqk", query, key) * scale
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        weights = scores.masked_fill(~seen, -torch.inf).softmax(-1)
        return torch.einsum("hqk,khd->qhd", weights, value)[None]

    def register(self) -> None:
        transformers.AttentionInterface.register(
            IMPLEMENTATION,
            lambda module, query, key, value, attention_mask=None, **options: (
                self.attend(query, key, value, attention_mask, options),
                None,
            ),
        )
        transformers.AttentionMaskInterface.register(
            IMPLEMENTATION, lambda mask_function, **_: self.mask(mask_function)
        )


class Step(torch.nn.Module):
    def __init__(self, model: Any, attention: Attention) -> None:
        super().__init__()
        self.model = model
        self.attention = attention

    def forward(self, tokens: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
        self.attention.calls = 0
        outputs = self.model(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            logits_to_keep=rows,
        )
        logits: Tensor = outputs.logits[0]
        return logits


def sharing_weights(model: Any) -> Any:
    """A copy whose modules and settings may be changed."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def fix_rotary_frequencies(model: Any) -> int | None:
    """Some frequencies change with the length of the text, after keys have been stored with the old
    ones. Keeps those for short texts, and gives the length up to which they hold."""
    limits = []
    for module in model.modules():
        kinds = getattr(module, "rope_type", {})
        for layer, kind in dict(kinds if isinstance(kinds, dict) else {None: kinds}).items():
            if "dynamic" not in kind and kind != "longrope":
                continue
            settings = module.config.rope_parameters
            settings = settings if layer is None else settings[layer]
            limits.append(
                settings["original_max_position_embeddings"]
                if kind == "longrope"
                else module.original_max_seq_len
            )
            module.rope_type = (
                "default" if layer is None else {**module.rope_type, layer: "default"}
            )
    return min(limits, default=None)


def choose_context(model: Any, wanted: int | None) -> int:
    stated = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    limits = [limit for limit in (stated, fix_rotary_frequencies(model)) if limit]
    if wanted is None and not limits:
        raise Unfit("its configuration states no context length, so give one")
    if wanted is not None and limits and wanted > min(limits):
        raise Unfit(f"its context holds {min(limits)} tokens, and not {wanted}")
    return int(wanted or min(limits))


def use_own_attention(model: Any) -> None:
    model.set_attn_implementation(IMPLEMENTATION)
    # The default loops over the experts that the data choose, which cannot be traced.
    if any(weight.dim() == 3 for weight in model.parameters()):
        with contextlib.suppress(ValueError):  # It has no experts.
            model.set_experts_implementation("grouped_mm")


def make_step(original: Any, context_length: int | None) -> tuple[Step, int]:
    """Gives the step and its context length, once a trial has shown that it gives the model's own
    logits for texts whose tokens are shuffled together."""
    model = sharing_weights(original).float().eval()
    context_length = choose_context(model, context_length)
    generator = torch.Generator().manual_seed(0)
    vocabulary = model.get_input_embeddings().weight.shape[0]
    lengths = [min(length, context_length) for length in TRIAL_LENGTHS]
    texts = [torch.randint(vocabulary, (length,), generator=generator) for length in lengths]
    model.set_attn_implementation("eager")
    expected = torch.cat([model(input_ids=text[None], use_cache=False).logits[0] for text in texts])

    attention = Attention(context_length)
    attention.register()
    use_own_attention(model)
    step = Step(model, attention)
    tokens = torch.cat(texts)
    positions = torch.cat([torch.arange(length) for length in lengths])
    sequences = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))

    def run(order: Tensor) -> Tensor:
        attention.places = sequences[order], positions[order]
        return step.forward(tokens[order], positions[order], order.argsort())

    run(torch.arange(lengths[0]))
    if not attention.windows:
        raise Unfit("it does not call attention through transformers' AttentionInterface")
    attention.is_learning = False
    logits = run(torch.randperm(len(tokens), generator=generator))
    attention.places = None
    spread = (expected - expected.mean(-1, keepdim=True)).norm()
    if not (logits - expected).norm() <= TRIAL_TOLERANCE * spread:
        raise Unfit(
            "its tokens affect each other by more than plain attention, as with convolutions, "
            "recurrent layers or biases of position"
        )
    return step, context_length


def trace(step: torch.nn.Module) -> torch.export.ExportedProgram:
    tokens, rows = torch.export.Dim("tokens"), torch.export.Dim("rows")
    examples = tuple(torch.zeros(size, dtype=torch.long) for size in (5, 5, 3))
    return torch.export.export(step, examples, dynamic_shapes=({0: tokens}, {0: tokens}, {0: rows}))
