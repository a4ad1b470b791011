"""Transcribes a WAV file with wav2vec 2.0. It needs the packages soundfile and soxr.

python examples/transcribe.py speech.wav
python examples/transcribe.py speech.wav --language-model 4-gram.arpa --lexicon words.txt
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import soundfile
import soxr
import torch
from transformers import AutoModelForCTC, AutoProcessor

import firesteel
from firesteel.ctc import Decoder

# Attention's time grows with the square of the length, so a recording is cut into pieces. Each
# hears a little of its neighbours, or words on the cuts would be lost.
PIECE_SECONDS = 20
MARGIN_SECONDS = 2


def read_sound(path: Path, rate: int) -> torch.Tensor:
    """One channel of `rate` samples a second."""
    try:
        with path.open("rb") as file:
            samples, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except soundfile.LibsndfileError as error:
        sys.exit(f"cannot read {path} as sound: {error.error_string}")
    if len(samples) < own_rate / 10:
        sys.exit(f"{path} holds less than a tenth of a second of sound")
    return torch.from_numpy(soxr.resample(samples.mean(axis=1), own_rate, rate))


@torch.no_grad()
def transcribe(model: Any, processor: Any, decoder: Decoder, sound: torch.Tensor) -> str:
    rate, frame = processor.feature_extractor.sampling_rate, model.config.inputs_to_logits_ratio
    piece, margin = (seconds * rate // frame * frame for seconds in (PIECE_SECONDS, MARGIN_SECONDS))
    search = decoder.stream()
    for start in range(0, len(sound), piece):
        lead = min(start, margin)
        heard = sound[start - lead : start + piece + margin].numpy()
        logits = model(**processor(audio=heard, sampling_rate=rate, return_tensors="pt")).logits
        search.feed(logits[0, lead // frame : (lead + piece) // frame])
        done = min(start + piece, len(sound))
        print(f"{done / rate:.1f} of {len(sound) / rate:.1f} s", file=sys.stderr)
    return search.best()[0].text


def make_decoder(tokenizer: Any, token_count: int, settings: argparse.Namespace) -> Decoder:
    return Decoder(
        tokenizer.convert_ids_to_tokens(list(range(token_count))),
        blank=tokenizer.pad_token_id,
        separator=getattr(tokenizer, "word_delimiter_token", None) or "|",
        lexicon=settings.lexicon,
        language_model=settings.language_model,
        beam_width=settings.beam_width,
        language_weight=settings.language_weight,
        word_score=settings.word_score,
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Transcribes speech.")
    parser.add_argument("sound", type=Path, help="a WAV file, or FLAC, Ogg or MP3")
    parser.add_argument(
        "--model", default="facebook/wav2vec2-base-960h", help="a hub name or a folder"
    )
    parser.add_argument("--language-model", help="an ARPA file, or a KenLM binary")
    parser.add_argument("--lexicon", help="the words that may be written, one on each line")
    parser.add_argument("--beam-width", type=int, default=64)
    parser.add_argument("--language-weight", type=float, default=0.5)
    parser.add_argument("--word-score", type=float, default=0.0)
    settings = parser.parse_args(arguments)
    try:
        processor = AutoProcessor.from_pretrained(settings.model)
        model = AutoModelForCTC.from_pretrained(settings.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {settings.model}: {error}")
    sound = read_sound(settings.sound, processor.feature_extractor.sampling_rate)
    try:
        decoder = make_decoder(processor.tokenizer, model.config.vocab_size, settings)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot make the decoder: {error}")

    print("The first piece waits for the compiler.", file=sys.stderr)
    compiled = firesteel.compile(model, freeze=True, dynamic=True)
    print(transcribe(compiled, processor, decoder, sound))


if __name__ == "__main__":
    main()
