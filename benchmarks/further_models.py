"""Fourteen architectures at their published sizes that are measured but never profiled.

They show whether the compiler's rules are general. One that is tuned on must be replaced.
"""

import torch

from benchmarks.models import image, tokens
from benchmarks.workload import Builder, Workload


def inception_v3() -> Workload:
    from torchvision import models

    return Workload(models.inception_v3(init_weights=False, aux_logits=False), (image(299),))


def mnasnet() -> Workload:
    from torchvision import models

    return Workload(models.mnasnet1_0(), (image(224),))


def convnext() -> Workload:
    from torchvision import models

    return Workload(models.convnext_tiny(), (image(224),))


def mixer() -> Workload:
    import timm

    return Workload(timm.create_model("mixer_s16_224"), (image(224),))


def segformer() -> Workload:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    return Workload(SegformerForSemanticSegmentation(SegformerConfig()), (image(256),))


def whisper_encoder() -> Workload:
    from transformers import WhisperConfig, WhisperModel

    return Workload(WhisperModel(WhisperConfig()).get_encoder(), (torch.randn(1, 80, 3000),))


def electra() -> Workload:
    from transformers import ElectraConfig, ElectraModel

    config = ElectraConfig()
    return Workload(ElectraModel(config), (tokens(256, config.vocab_size),))


def efficientnet() -> Workload:
    from torchvision import models

    return Workload(models.efficientnet_b0(), (image(224),))


def regnet() -> Workload:
    from torchvision import models

    return Workload(models.regnet_y_800mf(), (image(224),))


def squeezenet() -> Workload:
    from torchvision import models

    return Workload(models.squeezenet1_1(), (image(224),))


def ghostnet() -> Workload:
    import timm

    return Workload(timm.create_model("ghostnet_100"), (image(224),))


def mobilevit() -> Workload:
    import timm

    return Workload(timm.create_model("mobilevit_xs"), (image(256),))


def clip_text() -> Workload:
    from transformers import CLIPTextConfig, CLIPTextModel

    config = CLIPTextConfig()
    return Workload(CLIPTextModel(config), (tokens(77, config.vocab_size),))


def minilm() -> Workload:
    from transformers import BertConfig, BertModel

    config = BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=6)
    return Workload(BertModel(config), (tokens(64, config.vocab_size),))


MODELS: dict[str, Builder] = {
    builder.__name__: builder
    for builder in (
        inception_v3,
        mnasnet,
        convnext,
        mixer,
        segformer,
        whisper_encoder,
        electra,
        efficientnet,
        regnet,
        squeezenet,
        ghostnet,
        mobilevit,
        clip_text,
        minilm,
    )
}
