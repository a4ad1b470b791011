"""The streaming model of torchaudio's audio-visual recipe, written so that it can be exported.

Two ResNet-18s turn sound and lips into a vector for each frame of video, a perceptron fuses them,
and an Emformer transducer finds the tokens. The weights have the recipe's names.

torchaudio's own Emformer cuts its state to a length that it reads from a tensor, in arithmetic that
torch.export.save cannot write. Here the state has one size, and a mask hides the unfilled part.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SAMPLE_RATE, FRAME_RATE = 16_000, 25
FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE
# How many frames to either side of its own a front end looks at.
LIPS_REACH, SOUND_REACH = 2, 1
LIPS_MEAN, LIPS_DEVIATION = 0.421, 0.165
MOST_TOKENS_IN_FRAME = 4


@dataclass(frozen=True)
class Sizes:
    """The defaults are the recipe's. Lengths are in frames."""

    picture: int = 88
    channels: int = 64
    fusion: int = 3072
    features: int = 512
    width: int = 128
    heads: int = 4
    feed_forward: int = 2048
    layers: int = 20
    segment: int = 64
    left_context: int = 30
    right_context: int = 0
    memories: int = 0
    encoding: int = 1024
    predictor: int = 512
    predictor_layers: int = 3
    symbols: int = 1024
    """The last is the blank."""


def group(**parts: nn.Module) -> Any:
    return nn.ModuleDict(parts)


class Block(nn.Module):
    def __init__(self, axes: int, inputs: int, outputs: int) -> None:
        super().__init__()
        convolution, norm = (
            (nn.Conv1d, nn.BatchNorm1d) if axes == 1 else (nn.Conv2d, nn.BatchNorm2d)
        )
        stride = outputs // inputs
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride, 1, bias=False), norm(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3, 1, 1, bias=False), norm(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample += nn.Sequential(
                convolution(inputs, outputs, 1, stride, bias=False), norm(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.bn2(self.conv2(F.silu(self.bn1(self.conv1(x))))) + self.downsample(x))


def resnet(axes: int, channels: int, **stem: nn.Module) -> nn.Sequential:
    trunk = nn.Sequential()
    for name, layer in stem.items():
        trunk.add_module(name, layer)
    for stage in range(4):
        inputs, outputs = channels << max(stage - 1, 0), channels << stage
        blocks = Block(axes, inputs, outputs), Block(axes, outputs, outputs)
        trunk.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
    return trunk


class SoundFrontEnd(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first = nn.Conv1d(1, channels, 80, stride=4, padding=38, bias=False)
        self.trunk = resnet(1, channels, conv1=first, bn1=nn.BatchNorm1d(channels), relu=nn.SiLU())

    def forward(self, sound: Tensor) -> Tensor:
        """A vector for each frame, but for those within reach of either end."""
        steps: Tensor = self.trunk(sound[None, None])[0]
        frames: Tensor = steps.unflatten(1, (len(sound) // FRAME_SAMPLES, -1)).mean(2).t()
        return frames[SOUND_REACH:-SOUND_REACH]


class LipsFrontEnd(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.frontend3D = nn.Sequential(
            nn.Conv3d(1, channels, (2 * LIPS_REACH + 1, 7, 7), (1, 2, 2), (0, 3, 3), bias=False),
            nn.BatchNorm3d(channels),
            nn.SiLU(),
        )
        self.trunk = resnet(2, channels)

    def forward(self, lips: Tensor) -> Tensor:
        """Likewise."""
        pictures = self.frontend3D(lips[None, None])[0].transpose(0, 1)
        features: Tensor = self.trunk(F.max_pool2d(pictures, 3, stride=2, padding=1))
        return features.mean((2, 3))


def feed_forward(inputs: int, hidden: int, outputs: int, activation: nn.Module) -> nn.Sequential:
    dropout = nn.Identity()  # It keeps the numbers of the layers.
    widen, narrow = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
    return nn.Sequential(nn.LayerNorm(inputs), widen, activation, dropout, narrow)


def push(history: Tensor, new: Tensor) -> Tensor:
    """Both in a row. `history` then holds the end of that."""
    both = torch.cat([history, new])
    history.copy_(both[len(new) :])
    return both


class EmformerLayer(nn.Module):
    left_context: Tensor
    """The keys and values of the frames before the segment."""
    memories: Tensor
    """What the layer below has made of each of the last segments."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.layer_norm_input, self.layer_norm_output = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = group(
            emb_to_query=nn.Linear(width, width),
            emb_to_key_value=nn.Linear(width, 2 * width),
            out_proj=nn.Linear(width, width),
        )
        self.pos_ff = feed_forward(width, sizes.feed_forward, width, nn.GELU())
        self.register_buffer("left_context", torch.zeros(sizes.left_context, 2 * width), False)
        self.register_buffer("memories", torch.zeros(sizes.memories, width), False)

    def forward(self, frames: Tensor, memory: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """`frames` are a segment and its right context. `memory` has one row, or none."""
        sizes, attention = self.sizes, self.attention
        normed = self.layer_norm_input(frames)
        summary = normed[: sizes.segment].mean(0, keepdim=True)[: len(memory)]
        queries = attention.emb_to_query(torch.cat([normed, summary]))
        own = attention.emb_to_key_value(torch.cat([self.memories, normed]))
        remembered, segment, right = own.split([sizes.memories, sizes.segment, sizes.right_context])
        keys, values = torch.cat([remembered, push(self.left_context, segment), right]).chunk(2, 1)
        push(self.memories, memory)
        heads = [
            x.unflatten(1, (sizes.heads, -1)).transpose(0, 1)[None] for x in (queries, keys, values)
        ]
        mixed = F.scaled_dot_product_attention(heads[0], heads[1], heads[2], attn_mask=visible)
        attended = attention.out_proj(mixed[0].transpose(0, 1).flatten(1))
        frames = frames + attended[: len(frames)]
        return self.layer_norm_output(frames + self.pos_ff(frames)), attended[len(frames) :].tanh()


class Transcriber(nn.Module):
    segments: Tensor
    """How many it has seen."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.input_linear = nn.Linear(sizes.features, sizes.width, bias=False)
        layers = nn.ModuleList(EmformerLayer(sizes) for _ in range(sizes.layers))
        self.transformer = group(emformer_layers=layers)
        self.output_linear = nn.Linear(sizes.width, sizes.encoding)
        self.layer_norm = nn.LayerNorm(sizes.encoding)
        self.register_buffer("segments", torch.tensor(0), False)

    def forward(self, features: Tensor) -> Tensor:
        """The encodings of a segment, from it and its right context."""
        sizes, frames = self.sizes, self.input_linear(features)
        memory = frames[: sizes.segment].mean(0, keepdim=True)[: min(sizes.memories, 1)]
        is_filled = [
            torch.arange(-sizes.memories, 0) >= -self.segments,
            torch.arange(-sizes.left_context, len(frames)) >= -self.segments * sizes.segment,
        ]
        visible = torch.cat(is_filled).repeat(len(frames) + len(memory), 1)
        visible[len(frames) :, : sizes.memories] = False  # A new memory does not see the old ones.
        for layer in self.transformer.emformer_layers:
            frames, memory = layer(frames, memory, visible)
        self.segments += 1
        encodings: Tensor = self.layer_norm(self.output_linear(frames[: sizes.segment]))
        return encodings


class Predictor(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.predictor
        self.embedding = nn.Embedding(sizes.symbols, width)
        self.input_layer_norm = nn.LayerNorm(width)
        self.lstm_layers: Any = nn.ModuleList(
            group(
                x2g=nn.Linear(width, 4 * width, bias=False),
                p2g=nn.Linear(width, 4 * width, bias=False),
                c_norm=nn.LayerNorm(width, eps=1e-3),
                g_norm=nn.LayerNorm(4 * width, eps=1e-3),
            )
            for _ in range(sizes.predictor_layers)
        )
        self.linear = nn.Linear(width, sizes.encoding)
        self.output_layer_norm = nn.LayerNorm(sizes.encoding)

    def forward(self, token: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`token` is [1], and `state` [layers, 2, 1, width]. Also gives the next state."""
        x, states = self.input_layer_norm(self.embedding(token)), []
        for layer, (hidden, cell) in zip(self.lstm_layers, state, strict=True):
            enter, keep, new, show = layer.g_norm(layer.x2g(x) + layer.p2g(hidden)).chunk(4, 1)
            cell = layer.c_norm(keep.sigmoid() * cell + enter.sigmoid() * new.tanh())
            x = show.sigmoid() * cell.tanh()
            states.append(torch.stack([x, cell]))
        return self.output_layer_norm(self.linear(x)), torch.stack(states)


def repeat_while(
    goes_on: Callable[..., Tensor], step: Callable[..., tuple[Tensor, ...]], *carried: Tensor
) -> Any:
    if torch.compiler.is_exporting():
        return torch.while_loop(goes_on, step, carried)
    while goes_on(*carried):  # In eager, torch.while_loop would start Dynamo.
        carried = step(*carried)
    return carried


class StreamingRecognizer(nn.Module):
    """Takes a recording one segment at a time. All that it must remember lies in its buffers."""

    sound: Tensor
    lips: Tensor
    waiting: Tensor
    """The features that have been right context, and begin the next segment."""
    token: Tensor
    predictor_state: Tensor
    """Before `token`."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, self.blank = sizes, sizes.symbols - 1
        self.audio_frontend = SoundFrontEnd(sizes.channels)
        self.video_frontend = LipsFrontEnd(sizes.channels)
        fusion = feed_forward(16 * sizes.channels, sizes.fusion, sizes.features, nn.SiLU())
        self.fusion = group(sequential=fusion)
        self.model = group(
            transcriber=Transcriber(sizes),
            predictor=Predictor(sizes),
            joiner=group(linear=nn.Linear(sizes.encoding, sizes.symbols)),
        )
        for name, start in {
            "sound": torch.zeros((LIPS_REACH + SOUND_REACH) * FRAME_SAMPLES),
            "lips": torch.zeros(2 * LIPS_REACH, sizes.picture, sizes.picture),
            "waiting": torch.zeros(sizes.right_context, sizes.features),
            "token": torch.tensor([self.blank]),
            "predictor_state": torch.zeros(sizes.predictor_layers, 2, 1, sizes.predictor),
        }.items():
            self.register_buffer(name, start, persistent=False)

    @property
    def delay(self) -> int:
        """By how many frames the results lag behind what it is given."""
        return LIPS_REACH + self.sizes.right_context

    def forward(self, sound: Tensor, lips: Tensor) -> tuple[Tensor, Tensor]:
        """A segment of samples, and of grey bytes as [frames, height, width].

        Gives the new tokens, and the encoding of each frame.
        """
        encodings = self.model.transcriber(push(self.waiting, self.features(sound, lips)))
        return self.search(encodings), encodings

    def features(self, sound: Tensor, lips: Tensor) -> Tensor:
        seen = self.video_frontend(push(self.lips, (lips / 255 - LIPS_MEAN) / LIPS_DEVIATION))
        window = push(self.sound, sound)[: len(sound) + 2 * SOUND_REACH * FRAME_SAMPLES]
        fused: Tensor = self.fusion.sequential(torch.cat([seen, self.audio_frontend(window)], 1))
        return fused

    def search(self, encodings: Tensor) -> Tensor:
        """Greedy. A round finds the next frame whose best token is no blank, and takes that token.

        The slots for tokens are in order of time, with a few for each frame.
        """
        slots = torch.arange(len(encodings) * MOST_TOKENS_IN_FRAME)

        def step(first: Tensor, tokens: Tensor, token: Tensor, state: Tensor) -> tuple[Tensor, ...]:
            prediction, next_state = self.model.predictor(token, state)
            best = self.model.joiner.linear((encodings + prediction).relu()).argmax(1)
            offered = best[slots // MOST_TOKENS_IN_FRAME]
            slot = torch.where((offered != self.blank) & (slots >= first), slots, len(slots)).min()
            is_found, is_taken = slot < len(slots), slots == slot
            return (
                slot + 1,
                torch.where(is_taken, offered, tokens),
                torch.where(is_found, (offered * is_taken).sum(), token),
                torch.where(is_found, next_state, state),
            )

        start = torch.zeros_like(slots[0]), torch.full_like(slots, self.blank)
        before = self.token.clone(), self.predictor_state.clone()
        _, tokens, token, state = repeat_while(
            lambda first, *_: first < len(slots), step, *start, *before
        )
        self.token.copy_(token)
        self.predictor_state.copy_(state)
        found: Tensor = tokens[tokens != self.blank]
        return found
