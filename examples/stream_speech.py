"""Recognises speech from sound and lips, a segment at a time, with one exported program.

python examples/stream_speech.py export stream.pt2 --checkpoint model_avg_10.pth
python examples/stream_speech.py run stream.pt2 speech.wav lips.npy
"""

import argparse
import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from audio_visual import (
    FRAME_RATE,
    FRAME_SAMPLES,
    LIPS_MEAN,
    LIPS_REACH,
    SAMPLE_RATE,
    Sizes,
    StreamingRecognizer,
)

import firesteel

Array = numpy.typing.NDArray[Any]


def export(model: StreamingRecognizer, path: Path) -> None:
    sizes = model.sizes
    sound = torch.zeros(sizes.segment * FRAME_SAMPLES)
    lips = torch.zeros(sizes.segment, sizes.picture, sizes.picture, dtype=torch.uint8)
    with torch.no_grad():
        torch.export.save(torch.export.export(model.eval(), (sound, lips)), path)


def segments(sound: Array, lips: Array, length: int, delay: int) -> Iterator[tuple[Array, Array]]:
    """Silence and grey pictures follow the recording, until its last frame has had its turn."""
    frames = -(-(len(lips) + delay) // length) * length
    sound = sound[: len(lips) * FRAME_SAMPLES]
    sound = numpy.pad(sound, (0, frames * FRAME_SAMPLES - len(sound)))
    after = (0, frames - len(lips)), (0, 0), (0, 0)
    lips = numpy.pad(lips, after, constant_values=round(255 * LIPS_MEAN))
    count = frames // length
    return zip(numpy.split(sound, count), numpy.split(lips, count), strict=True)


def read_lips(path: Path, side: int) -> Array:
    """The middle of each picture, as the recipe takes it."""
    try:
        with path.open("rb") as file:
            lips = numpy.lib.format.read_array(file)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read {path} as a .npy file: {error}")
    if lips.dtype != numpy.uint8 or lips.ndim != 3 or min(lips.shape[1:]) < side:
        sys.exit(
            f"{path} holds {lips.dtype}{list(lips.shape)}, but grey pictures are needed: "
            f"uint8[frames, height, width], of at least {side} by {side}"
        )
    top, left = ((size - side) // 2 for size in lips.shape[1:])
    return lips[:, top : top + side, left : left + side]


def run(program_path: Path, sound_path: Path, lips_path: Path) -> None:
    from transcribe import read_sound

    sound = read_sound(sound_path, SAMPLE_RATE).numpy()
    try:
        program = firesteel.load(program_path)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    length, side, _ = map(int, program.inputs[1].shape)
    lips = read_lips(lips_path, side)
    if abs(len(sound) / SAMPLE_RATE - len(lips) / FRAME_RATE) > 0.5:
        sys.exit(
            f"the sound lasts {len(sound) / SAMPLE_RATE:.1f} s, but {len(lips)} pictures at "
            f"{FRAME_RATE} a second last {len(lips) / FRAME_RATE:.1f} s"
        )
    for number, segment in enumerate(segments(sound, lips, length, LIPS_REACH), 1):
        start = time.perf_counter()
        tokens, _ = program(*segment)
        milliseconds = 1e3 * (time.perf_counter() - start)
        print(f"{number * length / FRAME_RATE:.2f} s, in {milliseconds:.0f} ms:", *tokens)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Recognises speech from sound and lips.")
    commands = parser.add_subparsers(dest="command", required=True)
    exporting = commands.add_parser("export", help="write the program")
    exporting.add_argument("program", type=Path, help="a .pt2 file")
    exporting.add_argument("--checkpoint", type=Path, help="the recipe's. Else weights are random")
    running = commands.add_parser("run", help="print the tokens of each segment")
    running.add_argument("program", type=Path, help="a .pt2 file")
    running.add_argument("sound", type=Path, help="a WAV file, or FLAC, Ogg or MP3")
    running.add_argument("lips", type=Path, help="a .npy file of grey mouths, 25 a second")
    given = parser.parse_args(arguments)
    if given.command == "run":
        run(given.program, given.sound, given.lips)
        return

    model = StreamingRecognizer(Sizes())
    if given.checkpoint is None:
        print("The weights are random, so the tokens will mean nothing.", file=sys.stderr)
    else:
        try:
            saved = torch.load(given.checkpoint, map_location="cpu", weights_only=True)
            model.load_state_dict(saved.get("state_dict", saved))
        except (OSError, RuntimeError, pickle.UnpicklingError) as error:
            sys.exit(f"cannot load {given.checkpoint}: {error}")
    export(model, given.program)


if __name__ == "__main__":
    main()
