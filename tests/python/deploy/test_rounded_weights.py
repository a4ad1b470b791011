"""Quantised builds store their weights rounded, and int4 rounds embeddings through every door."""

import numpy
import pytest
import safetensors
import safetensors.torch
import torch
from built import Library
from exporting import Function, save
from test_libraries import on_x86
from torch import nn

import firesteel

IDS = numpy.array([[0, 1023, 5], [5, 77, 512]])
VERSION = "firesteel_weights_version"


def language_model(tied=True, words=1024, width=128):
    table, head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
    if tied:
        head.weight = table.weight
    layers = (nn.Linear(width, 512), nn.ReLU(), nn.Linear(512, 768), nn.Linear(768, width))
    return nn.Sequential(table, *layers, head).eval()


def error(actual, expected):
    return numpy.linalg.norm(actual - expected) / numpy.linalg.norm(expected)


def contents(path):
    with safetensors.safe_open(path, "pt") as file:
        return safetensors.torch.load_file(path), file.metadata()


def build(model, folder, scheme="int4", cpu="native"):
    archive = save(folder / "model.pt2", model, (torch.tensor(IDS),))
    return archive, Library(archive, folder, "--quantize", scheme, "--cpu", cpu)


def share_of_floats(library, model):
    return library.weights.stat().st_size / sum(weight.nbytes for weight in model.parameters())


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    torch.manual_seed(0)
    model = language_model()
    return model, *build(model, tmp_path_factory.mktemp("tied"))


@torch.no_grad()
def test_a_tied_table_is_stored_once_and_every_door_agrees(tied):
    model, archive, library = tied
    assert share_of_floats(library, model) < 0.17
    assert contents(library.weights)[1] == {VERSION: "2", "firesteel_quantize": "int4"}
    y, ids = library(IDS), torch.tensor(IDS)
    assert error(y, model(ids).numpy()) < 0.15
    assert error(y, firesteel.load(archive, quantize="int4")(IDS)) < 1e-3
    options = {"quantize": "int4", "fallback": False}
    assert error(y, torch.compile(model, backend="firesteel", options=options)(ids).numpy()) < 1e-3


@pytest.mark.parametrize(("scheme", "share", "bound"), [("int4", 0.19, 0.15), ("int8", 0.39, 0.03)])
def test_an_untied_model(tmp_path, scheme, share, bound):
    model = language_model(tied=False)
    _, library = build(model, tmp_path, scheme)
    assert share_of_floats(library, model) < share
    assert ("0.weight" in contents(library.weights)[0]) == (scheme == "int8")
    assert error(library(IDS), model(torch.tensor(IDS)).detach().numpy()) < bound


@on_x86
def test_a_file_serves_instructions_that_limit_their_bytes(tied, tmp_path, monkeypatch):
    _, archive, library = tied
    limited = Library(archive, tmp_path, "--quantize", "int4", "--cpu", "sse2")
    monkeypatch.setenv("FIRESTEEL_CPU", "sse2")
    expected = firesteel.load(archive, quantize="int4")(IDS)
    assert error(limited(IDS, library.weights), expected) < 0.01


@pytest.mark.parametrize("keeps_metadata", [False, True])
def test_retrained_floats_are_rounded_at_load(tied, tmp_path, keeps_metadata):
    *_, library = tied
    retrained, path = language_model(), tmp_path / "floats.safetensors"
    floats = {name: weight.clone() for name, weight in retrained.state_dict().items()}
    metadata = contents(library.weights)[1] if keeps_metadata else {VERSION: "1"}
    safetensors.torch.save_file(floats, path, metadata)
    archive = save(tmp_path / "model.pt2", retrained, (torch.tensor(IDS),))
    assert error(library(IDS, path), firesteel.load(archive, quantize="int4")(IDS)) < 1e-3


def test_files_that_do_not_fit_are_refused(tied, tmp_path):
    model, archive, library = tied
    tensors, metadata = contents(library.weights)
    path, name = tmp_path / "other.safetensors", "1.weight.nibbles"

    def refused(pattern, tensors=tensors, metadata=metadata):
        safetensors.torch.save_file(tensors, path, metadata)
        with pytest.raises(ValueError, match=pattern):
            library(IDS, path)

    refused("holds int8 weights.* takes int4", metadata=metadata | {"firesteel_quantize": "int8"})
    refused("lacks firesteel_quantize", metadata={VERSION: "2"})
    refused("rounded weights, which version 1", metadata={VERSION: "1"})
    refused(f"lacks the weight '{name}'", {key: tensors[key] for key in tensors.keys() - {name}})
    refused(r"is uint8\[511, 64\], not uint8\[512, 64\]", tensors | {name: tensors[name][1:]})
    refused("floats of '1.weight' beside", tensors | {"1.weight": model[1].weight.detach()})
    path.write_bytes(library.weights.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"other\.safetensors: .*the tensor"):
        library(IDS, path)

    in_floats = Library(archive, tmp_path, "--cpu", "native")
    assert contents(in_floats.weights)[1] == {VERSION: "1"}
    with pytest.raises(ValueError, match="holds int4 weights, and this library takes only floats"):
        in_floats(IDS, library.weights)


def test_any_values_are_safe_to_load(tied, tmp_path):
    *_, library = tied
    file, path = library.weights.read_bytes(), tmp_path / "noise.safetensors"
    start = 8 + int.from_bytes(file[:8], "little")
    # One more space in the header leaves every tensor unaligned.
    header = (start - 7).to_bytes(8, "little") + file[8:start] + b" "
    path.write_bytes(header + file[start:])
    assert numpy.array_equal(library(IDS, path), library(IDS))
    path.write_bytes(header + numpy.random.default_rng(0).bytes(len(file) - start))
    assert library(IDS, path).shape == (2, 3, 1024)


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_embeddings_get_bytes_and_other_tables_stay_exact(dtype):
    def forward(self, ids, x):
        return self.table(ids), self.table(ids[0, 1]), self.mask[ids], self.layer(x)

    mask = nn.Buffer(torch.randn(1024, 70).relu().log())
    table = nn.Embedding(1024, 70, padding_idx=0, dtype=dtype)
    model = Function(forward, table=table, mask=mask, layer=nn.Linear(64, 64))
    args, options = (torch.tensor(IDS), torch.randn(2, 64)), {"quantize": "int4", "fallback": False}
    compiled = torch.compile(model, backend="firesteel", options=options)
    actual, expected = compiled(*args), model(*args)
    for i in (0, 1):
        assert 0 < error(actual[i].float(), expected[i].float()) < 0.01
    assert not actual[0][0, 0].any()
    assert torch.equal(actual[2], expected[2])
    with pytest.raises(IndexError):
        compiled(args[0] + 1, args[1])
