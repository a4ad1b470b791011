"""The classes of the ten models, so small that an emulated GPU can train them."""

import torch

from benchmarks.models import image, tokens
from benchmarks.workload import Builder, Workload

WORDS, WIDTH, LENGTH = 50, 32, 12


def resnet50() -> Workload:
    from torchvision.models.resnet import Bottleneck, ResNet

    class Narrow(Bottleneck):  # type: ignore[misc]
        expansion = 1

    return Workload(ResNet(Narrow, [1, 1, 1, 1], num_classes=10, width_per_group=4), (image(40),))


def mobilenet_v3() -> Workload:
    from torchvision.models import mobilenet_v3_large

    return Workload(mobilenet_v3_large(width_mult=0.1, num_classes=10), (image(40),))


def lraspp() -> Workload:
    from torchvision.models import mobilenet_v3_large
    from torchvision.models.segmentation.lraspp import _lraspp_mobilenetv3

    backbone = mobilenet_v3_large(width_mult=0.1, dilated=True)
    return Workload(_lraspp_mobilenetv3(backbone, 3), (image(40),))


def vit() -> Workload:
    import timm

    sizes = {"img_size": 32, "embed_dim": WIDTH, "depth": 2, "num_heads": 2, "num_classes": 10}
    return Workload(timm.create_model("vit_small_patch16_224", **sizes), (image(32),))


def _encoder_sizes() -> dict[str, int]:
    return {
        "vocab_size": WORDS,
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }


def bert() -> Workload:
    from transformers import BertConfig, BertModel

    return Workload(BertModel(BertConfig(**_encoder_sizes())), (tokens(LENGTH, WORDS),))


def distilgpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": WORDS, "n_embd": WIDTH, "n_layer": 2, "n_head": 2, "n_positions": 32}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False)
    return Workload(GPT2LMHeadModel(config), (tokens(LENGTH, WORDS),))


def t5() -> Workload:
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"d_model": WIDTH, "d_kv": 16, "d_ff": 2 * WIDTH, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=WORDS, **sizes, use_cache=False)
    inputs = {"input_ids": tokens(LENGTH, WORDS), "decoder_input_ids": tokens(5, WORDS)}
    return Workload(T5ForConditionalGeneration(config), kwargs=inputs)


def llama() -> Workload:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        **_encoder_sizes(), num_key_value_heads=1, tie_word_embeddings=True, use_cache=False
    )
    return Workload(LlamaForCausalLM(config), (tokens(LENGTH, WORDS),))


def wav2vec2() -> Workload:
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    config = Wav2Vec2Config(
        **_encoder_sizes(),
        conv_dim=(8,) * 7,
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
    )
    return Workload(Wav2Vec2ForCTC(config), (torch.randn(1, 3000),))


def unet() -> Workload:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        sample_size=8,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=16,
    )
    return Workload(model, (torch.randn(2, 4, 8, 8), torch.tensor(500), torch.randn(2, 5, 16)))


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
