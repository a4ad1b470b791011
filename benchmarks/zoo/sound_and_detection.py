"""Speech recognisers, a sound classifier and object detectors."""

import torch
import transformers

from benchmarks.workload import Workload
from benchmarks.zoo.text import SMALL, SMALL_DECODER, SPECIAL_TOKENS, create, tokens


def whisper() -> Workload:
    settings = SMALL | SMALL_DECODER | SPECIAL_TOKENS | {"decoder_start_token_id": 1}
    model = create(
        "WhisperForConditionalGeneration", max_source_positions=150, use_cache=False, **settings
    )
    inputs = {"input_features": torch.randn(2, 80, 300), "decoder_input_ids": tokens(9)}
    return Workload(model, kwargs=inputs)


def conformer() -> Workload:
    model = create("Wav2Vec2BertModel", intermediate_size=512, **SMALL)
    return Workload(model, (torch.randn(1, 99, 160),))


def ast() -> Workload:
    model = create(
        "ASTForAudioClassification", intermediate_size=512, max_length=128, num_labels=50, **SMALL
    )
    return Workload(model, (torch.randn(1, 128, 128),))


def detr() -> Workload:
    backbone = transformers.ResNetConfig(
        depths=[1, 1, 1, 1], hidden_sizes=[64, 128, 256, 512], out_features=["stage4"]
    )
    model = create(
        "DetrForObjectDetection", backbone_config=backbone, encoder_layers=2, **SMALL_DECODER
    )
    return Workload(model, (torch.randn(1, 3, 192, 256),))


def yolos() -> Workload:
    # An image of another size than configured, so that the position table is resized.
    model = create("YolosForObjectDetection", intermediate_size=512, image_size=[128, 192], **SMALL)
    return Workload(model, (torch.randn(1, 3, 160, 224),))


MODELS = {builder.__name__: builder for builder in (whisper, conformer, ast, detr, yolos)}
