"""Stable Diffusion pipelines of unmodified library classes, with random weights."""

import string
from typing import Any

import torch

from benchmarks.workload import wake_constant_parameters

PROMPT_TOKENS = 77


def assemble(unet: Any, vae_channels: tuple[int, ...], text_layers: int, scheduler: str) -> Any:
    """A text-to-image pipeline around `unet`. `scheduler` names one of diffusers' classes."""
    import diffusers
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {word: i for i, word in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    width = unet.config.cross_attention_dim
    torch.manual_seed(0)
    text_encoder = CLIPTextModel(
        CLIPTextConfig(
            vocab_size=len(vocabulary),
            hidden_size=width,
            intermediate_size=4 * width,
            num_hidden_layers=text_layers,
            num_attention_heads=4,
            bos_token_id=0,
            eos_token_id=1,
        )
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=vae_channels,
        down_block_types=["DownEncoderBlock2D"] * len(vae_channels),
        up_block_types=["UpDecoderBlock2D"] * len(vae_channels),
        norm_num_groups=unet.config.norm_num_groups,
    )
    for model in (text_encoder, vae):
        wake_constant_parameters(model.eval())
    noise_schedule = diffusers.DDIMScheduler(  # Stable Diffusion's.
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        set_alpha_to_one=False,
        steps_offset=1,
    )
    pipeline = diffusers.StableDiffusionPipeline(
        vae=vae,
        text_encoder=text_encoder,
        tokenizer=CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=PROMPT_TOKENS),
        unet=unet.eval(),
        scheduler=getattr(diffusers, scheduler).from_config(
            {**noise_schedule.config, "skip_prk_steps": True}
        ),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline
