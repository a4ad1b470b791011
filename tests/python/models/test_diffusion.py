"""diffusers' pipelines and samplers, and examples/generate_image.py, on tiny random models."""

import diffusers
import generate_image
import numpy as np
import pytest
import torch
from harness import Activity, compile_strictly
from PIL import Image

from benchmarks.pipelines import assemble

pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.mark.parametrize(
    "name",
    [
        "EulerDiscrete",
        "DPMSolverMultistep",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("DDIM", "PNDM")),
    ],
)
def test_a_samplers_step_is_not_compiled_for_each_step(name):
    sampler = getattr(diffusers, f"{name}Scheduler").from_config({"skip_prk_steps": True})
    noise = torch.randn(1, 4, 8, 8)

    def sample(steps):
        sampler.set_timesteps(steps)
        latents, counts = noise * sampler.init_noise_sigma, []
        for timestep in sampler.timesteps:
            activity, guess = Activity(), sampler.scale_model_input(latents, timestep).tanh()
            [latents, *_] = sampler.step(guess, timestep, latents, return_dict=False)
            counts.append((activity.graphs, activity.native_calls))
        return latents, *zip(*counts, strict=True)

    expected = {steps: sample(steps)[0] for steps in (20, 25)}
    sampler.step = compile_strictly(sampler.step, fullgraph=False, dynamic=True)
    for steps in expected:
        latents, graphs, native_calls = sample(steps)
        assert (latents - expected[steps]).norm() < 1e-5 * expected[steps].norm()
        assert all(native_calls)
        # The first steps of a multistep method, and the last of most, take other branches.
        assert not any(graphs[6:-2] if steps == 20 else graphs)


@pytest.fixture
def model(tmp_path):
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(16,),
        layers_per_block=1,
        down_block_types=["CrossAttnDownBlock2D"],
        mid_block_type=None,
        up_block_types=["UpBlock2D"],
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=16,
    )
    assemble(unet, (8, 8), 1, "EulerDiscreteScheduler").save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_text_to_image_image_to_image_and_inpainting_match_eager(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.effect_noise((40, 40), 60).save("start.png")
    Image.linear_gradient("L").save("mask.png")

    def draw(*flags):
        generate_image.main(["a spark", f"--model={model}", "--steps=4", *flags])
        return np.asarray(Image.open("image.png"), dtype=int)

    for flags in ([], ["--image=start.png"], ["--image=start.png", "--mask=mask.png"]):
        with torch.compiler.set_stance("force_eager"):
            expected = draw(*flags)
        activity = Activity()
        actual = draw(*flags)
        assert actual.shape == (16, 16, 3)
        assert expected.std() > 10
        assert abs(actual - expected).max() <= 1
        assert activity.native_calls > 2 * 3
        assert not activity.fallbacks


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--output=image.gif"], "must end in .png"),
        (["--output=missing/image.png"], "folder that exists"),
        (["--image=image.png"], "overwrite an input"),
        (["--image=missing.png"], "cannot read"),
        (["--model=."], "cannot load"),
    ],
)
def test_input_that_will_not_do(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        generate_image.main(["a spark", *flags])
