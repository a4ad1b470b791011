"""Writes recognizer.pt2, which takes speech to text with wav2vec 2.0."""

import argparse
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn


class Recognizer(nn.Module):
    """From 16-bit samples at 16 kHz, as [frames, channels], to the bytes of their text."""

    def __init__(self, network: nn.Module, spellings: list[str]) -> None:
        """`spellings` has the text of each token, which is empty for CTC's blank."""
        super().__init__()
        self.network = network
        rows = [torch.tensor(list(text.encode()), dtype=torch.uint8) for text in spellings]
        self.spellings = nn.Buffer(nn.utils.rnn.pad_sequence(rows, batch_first=True))

    def forward(self, samples: Tensor) -> Tensor:
        mono = (samples / 32768).mean(1)
        normalized = (mono - mono.mean()) / (mono.var(correction=0) + 1e-7).sqrt()
        tokens = self.network(normalized[None]).logits[0].argmax(1)
        padded = self.spellings[tokens.unique_consecutive()]
        return padded[padded != 0]


def export(recognizer: Recognizer, path: Path) -> None:
    example = torch.zeros(16000, 2, dtype=torch.int16)
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    program = torch.export.export(recognizer.eval(), (example,), dynamic_shapes=(sizes,))
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--folder", type=Path, default=Path())
    arguments = parser.parse_args()
    network = transformers.AutoModelForCTC.from_pretrained(arguments.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    special = dict.fromkeys(tokenizer.all_special_tokens, "")
    special[tokenizer.word_delimiter_token] = " "
    tokens = tokenizer.convert_ids_to_tokens(list(range(network.config.vocab_size)))
    spellings = [special.get(token, token) for token in tokens]
    export(Recognizer(network, spellings), arguments.folder / "recognizer.pt2")


if __name__ == "__main__":
    main()
