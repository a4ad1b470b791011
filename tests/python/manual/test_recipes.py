"""Runs each recipe of docs/recipes.md on a tiny model, in eager and compiled."""

import warnings

import numpy as np
import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from accelerate.utils import TorchDynamoPlugin
from harness import Activity
from test_docs import RECIPES, samples_of
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader
from training_harness import TrainingActivity

import firesteel

long = pytest.mark.long

SECTIONS = dict(part.split("\n", 1) for part in RECIPES.read_text().split("\n## ")[1:])
EXAMPLES, BATCH = 4, 2
# Adam would make a whole step of each rounding error.
SHORT_RUN = "optim='sgd', learning_rate=0.1, num_train_epochs=1, per_device_train_batch_size=2"


@pytest.fixture(autouse=True)
def private_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(title, make_names):
    [(_, code)] = samples_of(SECTIONS[title])
    torch.manual_seed(0)
    names = make_names()
    try:
        exec(code.replace("use_cpu=True", f"use_cpu=True, {SHORT_RUN}"), names)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    return names


def check(title, make_names, outcome, tolerance=1e-4, fallbacks=()):
    """`outcome` makes a tensor of the names that the recipe leaves."""
    with torch.compiler.set_stance("force_eager"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(firesteel, "compile", lambda model, **options: model)
        activity, expected = Activity(), outcome(run(title, make_names))
    assert activity.native_calls == 0

    activity = TrainingActivity()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Firesteel")
        actual = outcome(run(title, make_names))
    assert (actual - expected).norm() < tolerance * expected.norm()
    assert (activity.fallbacks, activity.route) == (set(fallbacks), "firesteel")
    return activity


def language_model(layers=1, dtype=torch.float32):
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    model = transformers.LlamaForCausalLM(config).to(dtype)
    dataset = [{"input_ids": row, "labels": row} for row in torch.randint(64, (EXAMPLES, 9))]
    return {
        "model": model,
        "before": parameters_to_vector(model.parameters()),
        "dataset": dataset,
        "loader": DataLoader(dataset, BATCH),
        "optimiser": torch.optim.SGD(model.parameters(), 0.1),
    }


def change_of_weights(names):
    return parameters_to_vector(names["model"].parameters()) - names["before"]


def test_every_recipe_has_a_test():
    for title in SECTIONS:
        assert "test_" + title.partition("'")[0].lower().replace("-", "_") in globals()


def test_registering_adds_one_name():
    for _ in range(2):
        firesteel.register_with_accelerate()
    assert TorchDynamoPlugin(backend="firesteel").to_kwargs() == {"backend": "firesteel"}
    assert TorchDynamoPlugin(backend="eager").to_kwargs() == {"backend": "eager"}
    with pytest.raises(ValueError, match="FLINT"):
        TorchDynamoPlugin(backend="flint")


def test_trainer():
    activity = check("Trainer", language_model, change_of_weights)
    assert activity.native_calls == 2 * EXAMPLES // BATCH


@long
@pytest.mark.parametrize("adapters", [False, True])
def test_trainer_with_our_own_capture(adapters, monkeypatch):
    code = f"""
import firesteel, peft, torch, transformers
if {adapters}:
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    before = torch.nn.utils.parameters_to_vector(model.parameters())
arguments = transformers.TrainingArguments("tuned", use_cpu=True)
transformers.Trainer(firesteel.compile(model), arguments, train_dataset=dataset).train()
"""
    monkeypatch.setitem(SECTIONS, "own", f"```python{code}```")
    assert check("own", language_model, change_of_weights).native_calls >= 2 * EXAMPLES // BATCH


@long
def test_accelerate():
    activity = check("accelerate", language_model, change_of_weights)
    assert activity.native_calls == 2 * EXAMPLES // BATCH


def test_peft():
    def adapters(names):  # These start from zero.
        named = names["model"].named_parameters()
        return parameters_to_vector(weight for name, weight in named if "lora_B" in name)

    activity = check("PEFT", lambda: language_model(2, torch.bfloat16), adapters, 0.03)
    assert activity.native_calls == 2 * EXAMPLES // BATCH


@long
def test_sentence_transformers(monkeypatch):
    from sentence_transformers import SentenceTransformer

    def names():
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "flint", "steel"]
        config = transformers.BertConfig(
            vocab_size=len(words), hidden_size=24, intermediate_size=32, num_hidden_layers=1
        )
        transformers.BertModel(config).save_pretrained("bert")
        transformers.BertTokenizer({w: i for i, w in enumerate(words)}).save_pretrained("bert")
        sentences = ["flint steel " * length for length in range(1, 38)]
        return {"model": SentenceTransformer("bert", device="cpu"), "sentences": sentences}

    def embeddings(names):
        return torch.from_numpy(names["embeddings"])

    activity = check("sentence-transformers", names, embeddings)
    assert activity.graphs < 5 <= activity.native_calls
    code = "import firesteel\nembeddings = firesteel.compile(model).encode(sentences)"
    monkeypatch.setitem(SECTIONS, "whole", f"```python\n{code}\n```")
    assert check("whole", names, embeddings, fallbacks={"capture"}).native_calls > 0


@long
def test_diffusers():
    import diffusers

    from benchmarks.pipelines import assemble

    def names():
        unet = diffusers.UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(8,),
            down_block_types=["CrossAttnDownBlock2D"],
            mid_block_type=None,
            up_block_types=["UpBlock2D"],
            norm_num_groups=4,
            attention_head_dim=2,
            cross_attention_dim=16,
        )
        return {"pipeline": assemble(unet, (8,), 1, "DDIMScheduler")}

    activity = check("diffusers", names, lambda n: torch.tensor(np.array(n["image"])) / 255, 0.01)
    assert activity.native_calls >= 22


@long
def test_lightning():
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            layers = torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 1)
            self.network = torch.nn.Sequential(*layers)

        def training_step(self, batch):
            return self.network(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def names():
        model, loader = Regression(), DataLoader(torch.randn(EXAMPLES, 4), BATCH)
        before = parameters_to_vector(model.parameters())
        return {"model": model, "loader": loader, "before": before}

    assert check("Lightning", names, change_of_weights).native_calls == 4 * EXAMPLES // BATCH


@long
def test_torchvision():
    sizes = [(375, 500), (333, 500), (500, 375), (480, 640), (120, 161), (900, 601), (427, 640)]
    sizes += [(300 + 7 * i, 520 - 23 * i) for i in range(12)]

    def names():
        pixels = (torch.randint(256, (*size, 3), dtype=torch.uint8) for size in sizes)
        return {"photographs": [image.permute(2, 0, 1) for image in pixels]}

    activity = check("torchvision's transforms", names, lambda n: n["batch"], 1e-6)
    assert activity.native_calls == len(sizes)
    assert activity.graphs <= 2  # One for upright photographs.
