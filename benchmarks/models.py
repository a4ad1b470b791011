"""The ten benchmark models: unmodified library classes, float32, batch 1, random weights.

    workload = load("resnet50")
    expected = workload.run()
    actual = workload.run(torch.compile(workload.model, backend="firesteel"))

Each builder imports its own library, as importing all four takes longer than most first calls.
"""

import torch
from torch import Tensor

from benchmarks.workload import Builder, Workload, build


def image(side: int) -> Tensor:
    return torch.randn(1, 3, side, side)


def tokens(length: int, vocabulary: int) -> Tensor:
    return torch.randint(vocabulary, (1, length))


def resnet50() -> Workload:
    from torchvision import models

    return Workload(models.resnet50(), (image(224),))


def mobilenet_v3() -> Workload:
    from torchvision import models

    return Workload(models.mobilenet_v3_large(), (image(224),))


def lraspp() -> Workload:
    from torchvision.models import segmentation

    return Workload(segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), (image(320),))


def vit() -> Workload:
    import timm

    return Workload(timm.create_model("vit_small_patch16_224"), (image(224),))


def bert() -> Workload:
    from transformers import BertConfig, BertModel

    config = BertConfig()
    return Workload(BertModel(config), (tokens(128, config.vocab_size),))


def distilgpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=6, use_cache=False)
    return Workload(GPT2LMHeadModel(config), (tokens(128, config.vocab_size),))


def t5() -> Workload:
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(use_cache=False)
    inputs = {
        "input_ids": tokens(128, config.vocab_size),
        "decoder_input_ids": tokens(32, config.vocab_size),
    }
    return Workload(T5ForConditionalGeneration(config), kwargs=inputs)


def llama() -> Workload:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(  # The sizes of SmolLM2-135M.
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return Workload(LlamaForCausalLM(config), (tokens(16, config.vocab_size),))


def wav2vec2() -> Workload:
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    two_seconds = torch.randn(1, 2 * 16000)
    return Workload(Wav2Vec2ForCTC(Wav2Vec2Config()), (two_seconds,))


def unet() -> Workload:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        sample_size=32, block_out_channels=(64, 128, 256, 256), cross_attention_dim=256
    )
    # One image under classifier-free guidance is a batch of two.
    latents, timestep, context = (
        torch.randn(2, 4, 32, 32),
        torch.tensor(500),
        torch.randn(2, 77, 256),
    )
    return Workload(model, (latents, timestep, context))


MODELS: dict[str, Builder] = {
    builder.__name__: builder
    for builder in (
        resnet50,
        mobilenet_v3,
        lraspp,
        vit,
        bert,
        distilgpt2,
        t5,
        llama,
        wav2vec2,
        unet,
    )
}


def load(name: str) -> Workload:
    return build(MODELS[name])
