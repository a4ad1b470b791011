"""Models that torchao's `quantize_` has changed keep their small weights."""

import re

import pytest
import torch
from harness import ON_BYTES, Activity, check, compile_strictly, needs_torch, run_script
from torch import nn
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
from torchao.quantization import (
    Int8DynamicActivationInt8WeightConfig,
    Int8DynamicActivationIntxWeightConfig,
    Int8WeightOnlyConfig,
    IntxWeightOnlyConfig,
    MappingType,
    PerAxis,
    PerGroup,
    quantize_,
)

DEPTH, COLUMNS = 256, 192
WEIGHTS = DEPTH * COLUMNS
ASYMMETRIC = MappingType.ASYMMETRIC
ALONE = {"set_inductor_config": False}
DTYPES = [torch.float32, torch.bfloat16]

# Each with the most bytes that may be prepared for a weight.
ON_INTEGERS = {
    "int8": (Int8DynamicActivationInt8WeightConfig(**ALONE), 1.05),
    "int8_asymmetric": (
        Int8DynamicActivationInt8WeightConfig(act_mapping_type=ASYMMETRIC, **ALONE),
        1.05,
    ),
    "intx_per_axis": (Int8DynamicActivationIntxWeightConfig(weight_granularity=PerAxis(0)), 1.05),
    "int4_in_groups": (
        Int8DynamicActivationIntxWeightConfig(
            weight_dtype=torch.int4, weight_granularity=PerGroup(32), weight_mapping_type=ASYMMETRIC
        ),
        1.3,
    ),
}
WEIGHTS_ONLY = {
    "int8": (Int8WeightOnlyConfig(**ALONE), 0.02),
    "int8_in_groups": (Int8WeightOnlyConfig(granularity=PerGroup(64), **ALONE), 0.125),
    "intx_per_axis": (IntxWeightOnlyConfig(), 0.04),
    "int4_in_groups": (IntxWeightOnlyConfig(torch.int4, PerGroup(32), ASYMMETRIC), 0.25),
    "int4_packed": (PrototypeInt4WeightOnlyConfig(group_size=128, **ALONE), 0.5625),
}


@pytest.fixture
def loops(capfd, monkeypatch):
    monkeypatch.setenv("FIRESTEEL_LOG", "loops")
    return lambda: capfd.readouterr().err


def quantized(config, dtype=torch.float32, depth=DEPTH, columns=COLUMNS):
    layer = nn.Linear(depth, columns, dtype=dtype)
    quantize_(layer, config)
    return layer


def check_layer(layer, dtype=torch.float32, rows=(37,), **settings):
    calls = [(torch.randn(1, count, layer.in_features, dtype=dtype),) for count in rows]
    return check(layer, *calls, tolerance=2e-5 if dtype == torch.float32 else 0.02, **settings)


def holds_floats(loops):
    return re.search(rf"float(16|32)\[{WEIGHTS}\]", loops)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_quantised_activations_are_multiplied_as_integers(name, dtype, prepared_bytes, loops):
    config, most_bytes = ON_INTEGERS[name]
    layer = quantized(config, dtype)
    check_layer(layer, dtype, freeze=True)
    printed = loops()
    assert not holds_floats(printed)
    # Without an instruction for bytes, they are widened to 16 bits or dequantised.
    if re.search("by (vpdpbus|tdpb|sdot|[a-z]+mmla)", printed):
        assert WEIGHTS <= prepared_bytes() <= most_bytes * WEIGHTS
    else:
        assert not ON_BYTES
        assert prepared_bytes() <= 2.05 * WEIGHTS


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", WEIGHTS_ONLY)
def test_weights_alone_are_widened_as_they_are_read(name, dtype, prepared_bytes, loops):
    config, most_bytes = WEIGHTS_ONLY[name]
    layer = quantized(config, dtype)
    check_layer(layer, dtype, freeze=True)
    assert not holds_floats(loops())
    assert prepared_bytes() <= most_bytes * WEIGHTS


@pytest.mark.parametrize(
    "config",
    [
        ON_INTEGERS["int8"][0],
        ON_INTEGERS["int4_in_groups"][0],
        WEIGHTS_ONLY["int8"][0],
        WEIGHTS_ONLY["int4_packed"][0],
    ],
)
def test_live_weights_are_not_copied_to_floats(config, prepared_bytes, loops):
    layer = quantized(config)
    check_layer(layer, rows=(1,))
    assert not holds_floats(loops())
    assert prepared_bytes() == 0


@pytest.mark.parametrize(
    "config", [ON_INTEGERS["int4_in_groups"][0], *(config for config, _ in WEIGHTS_ONLY.values())]
)
def test_one_graph_serves_few_rows_and_many(config):
    check_layer(quantized(config), rows=(2, 7, 37), freeze=True, dynamic=True, graphs=1)


@pytest.mark.parametrize("rows", [1, 19])
@pytest.mark.parametrize(
    "config",
    [
        ON_INTEGERS["int8"][0],
        IntxWeightOnlyConfig(torch.int4, PerGroup(10), ASYMMETRIC),
        Int8DynamicActivationIntxWeightConfig(weight_granularity=PerGroup(10)),
        Int8DynamicActivationIntxWeightConfig(weight_granularity=PerGroup(20)),
    ],
)
def test_sizes_need_not_fill_vectors(config, rows):
    check_layer(quantized(config, depth=400, columns=131), rows=(rows,), freeze=True)


@pytest.mark.parametrize("columns", [16, 112])
def test_packed_nibbles_may_end_in_a_short_block(columns):
    check_layer(quantized(WEIGHTS_ONLY["int4_packed"][0], columns=columns), rows=(4,), freeze=True)


@pytest.mark.long
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_packed_nibbles_are_read_in_the_order_of_pytorchs_cpu(capability):
    source = """
        import torch
        aten = torch.ops.aten
        packed = aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (80, 64)).int(), 1)
        args = torch.randn(3, 64), packed, 32, torch.rand(2, 80, 2)
        multiply = lambda *args: aten._weight_int4pack_mm_for_cpu(*args)
        compiled = torch.compile(multiply, backend="firesteel", options={"fallback": False})
        torch.testing.assert_close(compiled(*args), multiply(*args), rtol=1e-4, atol=1e-4)
    """
    run_script(source, ATEN_CPU_CAPABILITY=capability)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_operator_for_int8_weights(dtype, loops):
    weights = torch.randint(-128, 128, (COLUMNS, DEPTH), dtype=torch.int8)
    args = torch.randn(3, DEPTH, dtype=dtype), weights, torch.rand(COLUMNS, dtype=dtype) / 1000
    tolerance = 2e-5 if dtype == torch.float32 else 0.02
    check(lambda *args: torch._weight_int8pack_mm(*args), args, tolerance=tolerance)
    assert not holds_floats(loops())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("granularity", [PerAxis(0), PerGroup(32)])
def test_an_embedding_dequantises_only_its_rows(granularity, dtype, loops):
    table = nn.Embedding(COLUMNS, DEPTH, dtype=dtype)
    quantize_(table, IntxWeightOnlyConfig(torch.int4, granularity, ASYMMETRIC), lambda *_: True)
    calls = (torch.randint(COLUMNS, (2, 5)),), (torch.full((2, 5), COLUMNS),)
    check(table, *calls, freeze=True, tolerance=0)
    assert not holds_floats(loops())


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("scaled", [False, True])
def test_bytes_may_lie_along_the_columns(rows, scaled, loops):
    def multiply(x, weights, scales):
        return x @ (scales * weights.float() if scaled else weights.float())

    weights = torch.randint(256, (DEPTH, COLUMNS), dtype=torch.uint8)
    check(multiply, (torch.randn(rows, DEPTH) / 999, weights, torch.rand(COLUMNS)), tolerance=2e-5)
    assert not holds_floats(loops())


def test_a_rounding_that_shows_in_the_result_is_kept():
    def multiply(x, weights, scales):
        return x @ (weights * scales).bfloat16().float().T

    weights = torch.randint(-128, 128, (COLUMNS, DEPTH), dtype=torch.int8)
    check(multiply, (torch.randn(3, DEPTH), weights, torch.rand(COLUMNS, 1) / 999), tolerance=2e-5)


UNSIGNED = pytest.param((torch.uint8, torch.int8), marks=needs_torch("2.14", "eager refuses it"))


@pytest.mark.parametrize("kinds", [(torch.int8, torch.int8), UNSIGNED])
def test_a_product_of_bytes_is_exact(kinds):
    a, b = (torch.randint(256, (67, 67)).to(kind) for kind in kinds)
    check(lambda a, b: torch._int_mm(a, b), (a, b))


@torch.no_grad()
def test_new_weights_are_seen():
    config, x = ON_INTEGERS["int8"][0], torch.randn(2, DEPTH)
    layer, other = quantized(config), quantized(config)
    compiled = compile_strictly(layer, freeze=True)
    compiled(x)
    layer.load_state_dict(other.state_dict())
    torch.testing.assert_close(compiled(x), other(x))


def test_gradients_pass_frozen_weights():
    layer, activity = quantized(WEIGHTS_ONLY["int4_in_groups"][0]), Activity()
    x = torch.randn(9, DEPTH, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(run(x).square().sum(), (x, layer.bias))
        for run in (compile_strictly(layer, freeze=True), layer)
    )
    torch.testing.assert_close(ours, theirs)
    assert activity.prepared


@torch.no_grad()
def test_activations_are_rounded_too_on_request(loops):
    layer, x = quantized(WEIGHTS_ONLY["int4_in_groups"][0]), torch.randn(2, DEPTH)
    options = {"quantize": "int8", "fallback": False}
    result = torch.compile(layer, backend="firesteel", options=options)(x)
    torch.testing.assert_close(result, layer(x), rtol=0, atol=0.03)
    assert "group=64" in loops()
