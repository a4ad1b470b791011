"""Whole models from the usual libraries, end to end."""

import pytest
import torch
from harness import Activity, assert_same, compile_strictly

from benchmarks.workload import TOLERANCE, Workload, build, relative_error, require_meaningful

pytestmark = pytest.mark.usefixtures("without_gradients")


def require_hub(name):
    """Only a hub that is out of reach excuses a test, not a model that fails to load."""
    from huggingface_hub import errors, hf_hub_download

    try:
        hf_hub_download(name, "config.json")
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        pytest.skip(f"the Hugging Face hub is out of reach: {error}")


@pytest.mark.long
def test_pretrained_distilgpt2_writes_eagers_tokens():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    require_hub(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name)
    prompt = tokenizer("A spark from the flint fell on", return_tensors="pt")

    def generate():
        return model.generate(**prompt, min_new_tokens=16, max_new_tokens=16, do_sample=False)

    expected, activity = generate(), Activity()
    model.forward = compile_strictly(model.forward, freeze=True)
    assert generate().tolist() == expected.tolist()
    assert activity.native_calls == 16
    assert activity.graphs <= 3


def test_pretrained_resnet18_gives_eagers_classes():
    import timm

    name = "timm/resnet18.a1_in1k"
    require_hub(name)
    model = timm.create_model(f"hf_hub:{name}", pretrained=True)
    # Stripes of several widths, which a trained network tells apart.
    ramp = torch.arange(224.0)
    images = torch.stack(
        [(ramp / n + ramp[:, None] / 9).sin().expand(3, -1, -1) for n in (1, 4, 30)]
    )
    expected, activity = model.eval()(images), Activity()
    for freeze in (False, True):
        actual = compile_strictly(model, freeze=freeze)(images)
        assert actual.topk(5).indices.tolist() == expected.topk(5).indices.tolist()
        assert relative_error([actual], [expected]) < TOLERANCE
    assert activity.native_calls == 2


@pytest.mark.long  # test_examples.py segments with a smaller model.
def test_deeplabv3():
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large as deeplabv3

    workload = build(
        lambda: Workload(deeplabv3(weights_backbone=None), (torch.randn(1, 3, 97, 129),))
    )
    expected, activity = workload.run(), Activity()
    require_meaningful(expected)
    assert relative_error(workload.run(compile_strictly(workload.model)), expected) < TOLERANCE
    assert activity.native_calls == 1


@pytest.mark.filterwarnings("ignore:Firesteel falls back")
def test_ssdlite_with_its_postprocessing():
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large as ssdlite

    def builder():
        model = ssdlite(weights_backbone=None, num_classes=3, detections_per_img=8)
        return Workload(model, ([torch.rand(3, 200, 260)],))

    workload = build(builder)
    [expected], activity = workload.model(*workload.args), Activity()
    assert len(expected["boxes"]) == 8
    compiled = compile_strictly(workload.model, freeze=True, fallback=True, fullgraph=False)
    assert_same(compiled(*workload.args), [expected], 1e-3)
    assert activity.native_calls > 0
    assert all("nms" in subject for subject in activity.fallbacks)
