"""flex_attention against a plain softmax in float64. Eager's would ignore the tables of blocks."""

import math
import warnings

import pytest
import torch
from harness import Activity, compile_strictly, run_script
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

import firesteel

DOCUMENTS = torch.arange(300) // 70
PREFIXES = torch.tensor([0, 150])
SLOPES = torch.tensor([0.5, 0.25, 0.125, 0.0625])
BIAS = torch.randn(4, 300, 300, generator=torch.Generator().manual_seed(1))
PLACES = torch.randn(300, 3, generator=torch.Generator().manual_seed(2))


def causal(b, h, i, j):
    return i >= j


def window(b, h, i, j):
    return (i >= j) & (i - j < 75)


def same_document(b, h, i, j):
    return DOCUMENTS[i] == DOCUMENTS[j]


def prefix(b, h, i, j):
    return (j < PREFIXES[b]) | (i >= j)


def blind_rows(b, h, i, j):
    return (i % 5 != h) & (j % 97 < 40) & (i < 260)


def alibi(score, b, h, i, j):
    return score + SLOPES[h] * (j - i)


def soft_cap(score, b, h, i, j):
    return 2 * torch.tanh(score / 2)


def biased(score, b, h, i, j):
    return score + BIAS[h, i, j] + (SLOPES * 2)[-1]


def by_distance(score, b, h, i, j):
    return score - (PLACES[i] - PLACES[j]).abs().sum(-1)


def operands(queries=300, keys=300, *, batch=2, heads=4, shared=4, depth=16, width=16, dtype=None):
    shapes = (heads, queries, depth), (shared, keys, depth), (shared, keys, width)
    return [torch.randn(batch, *shape, dtype=dtype) for shape in shapes]


def mask_of(mask_mod, queries=300, keys=300, *, batch=None, heads=None, block=128):
    return create_block_mask(mask_mod, batch, heads, queries, keys, device="cpu", BLOCK_SIZE=block)


def listed(counts, indices, block_mask):
    """For each score, whether its block is listed."""
    (queries, keys), (rows, columns) = block_mask.seq_lengths, block_mask.BLOCK_SIZE
    is_counted = torch.arange(indices.shape[-1]) < counts[..., None]
    matches = indices[..., None] == torch.arange(keys) // columns
    return (matches & is_counted[..., None]).any(-2)[:, :, torch.arange(queries) // rows]


def plainly(query, key, value, score_mod=None, block_mask=None, scale=None):
    """The result, and the logarithm of each softmax's denominator."""
    repeats = query.shape[1] // key.shape[1]
    key, value = (x.double().repeat_interleave(repeats, 1) for x in (key, value))
    scores = query.double() @ key.mT * (scale or query.shape[-1] ** -0.5)
    position = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    if score_mod:
        scores = score_mod(scores, *position).double()
    if mask := block_mask:
        visible = listed(mask.kv_num_blocks, mask.kv_indices, mask) & mask.mask_mod(*position)
        if mask.full_kv_indices is not None:
            visible |= listed(mask.full_kv_num_blocks, mask.full_kv_indices, mask)
        scores = scores.masked_fill(~visible, -math.inf)
    return scores.softmax(-1).nan_to_num() @ value, scores.logsumexp(-1)


def assert_close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(actual.double(), expected, rtol=tolerance, atol=tolerance)


def check(tensors, score_mod=None, block_mask=None, *, tolerance=2e-5, scale=None, lse=False):
    def attend(*tensors):
        request = AuxRequest(lse=lse)
        return flex_attention(*tensors, score_mod, block_mask, scale, True, return_aux=request)

    activity = Activity()
    result, extras = compile_strictly(attend)(*tensors)
    assert activity.native_calls == 1
    assert result.dtype == tensors[0].dtype
    expected, log_total = plainly(*tensors, score_mod, block_mask, scale)
    assert_close(result, expected, tolerance)
    if lse:
        assert_close(extras.lse, log_total, max(tolerance, 1e-6))


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("score_mod", "mask_mod", "block"),
    [
        (None, window, 128),
        (alibi, prefix, (40, 23)),
        (by_distance, same_document, 64),
        long(None, causal, 128),
        long(soft_cap, window, (16, 32)),
        long(biased, causal, (256, 64)),
        long(None, blind_rows, (3, 5)),
        long(biased, None, None),
        long(None, None, None),
    ],
)
def test_variants(score_mod, mask_mod, block):
    block_mask = mask_mod and mask_of(mask_mod, batch=2, block=block)
    check(operands(), score_mod, block_mask)


@pytest.mark.parametrize("dtype", [torch.float32, long(torch.float64)])
def test_rows_that_see_nothing_with_grouped_heads_and_other_strides(dtype):
    tensors = operands(shared=2, width=21, dtype=dtype)
    tensors = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in tensors]
    tolerance = 1e-12 if dtype == torch.float64 else 2e-5
    check(tensors, None, mask_of(blind_rows, heads=4), scale=0.3, lse=True, tolerance=tolerance)


@pytest.mark.parametrize(
    ("dtype", "block"), [(torch.bfloat16, 64), long(torch.bfloat16, 25), long(torch.float16, 128)]
)
def test_narrow_floats(dtype, block):
    tensors = operands(299, 299, batch=1, depth=64, width=64, dtype=dtype)
    bias = BIAS[0].to(dtype)

    def capped_and_biased(score, b, h, i, j):
        return soft_cap(score, b, h, i, j) + bias[i, j]

    mask = mask_of(window, 299, 299, block=block)
    check(tensors, capped_and_biased, mask, tolerance=2e-2, lse=True)


def pages(partial, full, *, queries, page, mask_mod):
    """Two sequences in a cache of 12 pages. A row's entries past its count are junk."""

    def table(rows):
        indices = [row + [-(2**31)] * (12 - len(row)) for row in rows]
        tensors = [len(row) for row in rows], indices
        return [torch.tensor(x, dtype=torch.int32)[:, None, None] for x in tensors]

    counts, indices = table(partial)
    mask = BlockMask.from_kv_blocks(
        torch.zeros_like(counts),
        torch.zeros_like(indices),
        BLOCK_SIZE=(128, page),
        mask_mod=mask_mod,
        seq_lengths=(queries, 12 * page),
    )
    mask.kv_num_blocks, mask.kv_indices = counts, indices
    mask.full_kv_num_blocks, mask.full_kv_indices = table(full)
    return mask


@pytest.mark.parametrize(("queries", "page"), [(1, 6), long(1, 32), long(3, 16), long(20, 6)])
def test_a_paged_cache_is_read_as_its_tables_say(queries, page):
    def is_even(b, h, i, j):
        return (i + j) % 2 == 0

    mask = pages([[7], [3]], [[11, 0, 8], [5]], queries=queries, page=page, mask_mod=is_even)
    query, key, value = operands(queries, 12 * page, shared=2)
    key, value = key[:1], value[:1]
    expected, log_total = plainly(query, key, value, alibi, mask)
    for unused in (1, 2, 4, 6, 9, 10):
        for cache in (key, value):
            cache[:, :, unused * page : (unused + 1) * page] = math.nan
    compiled = compile_strictly(flex_attention)

    def attend():
        request = AuxRequest(lse=True)
        return compiled(query, key, value, alibi, mask, enable_gqa=True, return_aux=request)

    for table, entry, complaint in [
        (mask.kv_indices, 12, "does not exist"),
        (mask.full_kv_indices, -1, "does not exist"),
        (mask.kv_num_blocks, 13, "counts more blocks"),
        (mask.full_kv_num_blocks, -1, "counts more blocks"),
    ]:
        good = table.clone()
        table.view(-1)[0] = entry
        with pytest.raises(IndexError, match=complaint):
            attend()
        table.copy_(good)
    result, extras = attend()
    assert_close(result, expected)
    assert_close(extras.lse, log_total)


def test_one_graph_serves_all_lengths_and_checks_what_no_guard_does():
    def attend(query, key, value, mask):
        def nearby(score, b, h, i, j):
            return score + SLOPES[h] * (j - i) / query.shape[2] + BIAS[h][i][j]

        return flex_attention(query, key, value, nearby, mask)

    activity = Activity()
    compiled = compile_strictly(attend, dynamic=True)
    for queries, keys in [(190, 270), (300, 133), (130, 257)]:
        tensors, mask = operands(queries, keys), mask_of(window, queries, keys, block=32)

        def expected_mod(score, b, h, i, j, queries=queries):
            return score + SLOPES[h] * (j - i) / queries + BIAS[h, i, j]

        assert_close(compiled(*tensors, mask), plainly(*tensors, expected_mod, mask)[0])
    assert activity.graphs == 1
    with pytest.raises(IndexError, match="out of range"):
        compiled(*operands(330, 270), mask_of(window, 330, 270, block=32))
    short = mask_of(window, 190, 270, block=32)
    short.seq_lengths = (290, 270)
    with pytest.raises(RuntimeError, match="a row for each block of queries"):
        compiled(*operands(290, 270), short)


def test_the_block_mask_may_be_made_in_the_same_graph():
    def attend(query, key, value, documents):
        def within(b, h, i, j):
            return (documents[i] == documents[j]) & (i >= j)

        return flex_attention(query, key, value, alibi, mask_of(within, block=64))

    tensors, activity = operands(), Activity()
    result = compile_strictly(attend)(*tensors, DOCUMENTS)
    assert activity.native_calls == 1
    mask = mask_of(lambda b, h, i, j: same_document(b, h, i, j) & causal(b, h, i, j))
    assert_close(result, plainly(*tensors, alibi, mask)[0])


@pytest.mark.long
def test_create_block_mask_gives_eagers_tables():
    arguments = (blind_rows, None, 4, 300, 290, "cpu", 32)
    activity = Activity()
    ours, theirs = compile_strictly(create_block_mask)(*arguments), create_block_mask(*arguments)
    assert activity.native_calls > 0
    for actual, expected in zip(ours.as_tuple()[:10], theirs.as_tuple()[:10], strict=True):
        torch.testing.assert_close(actual, expected)


@pytest.mark.long
def test_positions_are_64_bits_wide_as_in_eager():
    def hashed(score, b, h, i, j):
        return score + (i * 2654435761 + j * 40503) % 7

    check(operands(40, 50), hashed)


@pytest.mark.long
def test_the_scale_and_captured_numbers_may_change_between_calls():
    def band(reach, gain):
        return lambda score, b, h, i, j: torch.where(i + reach >= j, score * gain, -math.inf)

    def attend(query, key, value, scale, reach, gain):
        return flex_attention(query, key, value, band(reach, gain), scale=scale)

    compiled = compile_strictly(attend)
    for scale, reach, gain in [(0.1, 1, 2.0), (0.2, 3, 0.5), (0.3, -4, 0.25), (0.4, 9, 1.5)]:
        tensors = operands(40, 50)
        expected, _ = plainly(*tensors, band(reach, gain), None, scale)
        assert_close(compiled(*tensors, scale, reach, gain), expected)


@pytest.mark.long
@pytest.mark.parametrize("queries", [2, 70])
def test_a_function_may_use_views_temporaries_and_indices_of_indices(queries):
    table, rows = torch.randn(6, 7), torch.randint(6, (90,))

    def winding(score, b, h, i, j):
        total = score.clone()
        total += (
            table.T[j % 7, rows[rows[i]]] + table.flatten()[i // 3 % 42] + table[-1, (i - j) % 7]
        )
        return total + torch.stack([score, 2 * score], -1).amax(-1) * torch.tensor(0.5)

    mask = mask_of(lambda b, h, i, j: j % 3 != i, queries, 90, block=16)
    check(operands(queries, 90), winding, mask, lse=True)


@pytest.mark.long
def test_inside_a_branch_and_before_what_is_trained():
    tensors, mask = operands(), mask_of(window)
    expected, _ = plainly(*tensors, alibi, mask)

    def attend(*tensors):
        return flex_attention(*tensors, alibi, mask)

    chosen = compile_strictly(lambda flag: torch.cond(flag, attend, lambda q, k, v: -q, tensors))
    assert_close(chosen(torch.tensor(True)), expected)
    weights = torch.randn(16, requires_grad=True)
    compile_strictly(lambda weights: (attend(*tensors) @ weights).mean())(weights).backward()
    assert_close(weights.grad, expected.mean((0, 1, 2)))


@pytest.mark.long
def test_autocast_rounds_the_operands():
    tensors, mask = operands(), mask_of(window)
    with torch.autocast("cpu"):
        result = compile_strictly(flex_attention)(*tensors, alibi, mask)
    assert result.dtype == torch.bfloat16
    assert_close(result, plainly(*[x.bfloat16() for x in tensors], alibi, mask)[0], 2e-2)


@pytest.mark.long
def test_a_function_that_is_no_formula_falls_back():
    def ranked(score, b, h, i, j):
        return score + PLACES[i].cumsum(-1)[..., 1] * PLACES[j].amax(-1)

    tensors, activity = operands(40, 50), Activity()
    with pytest.warns(match="cumsum.* in a function of scores"):
        result = compile_strictly(flex_attention, fallback=True)(*tensors, ranked)
    assert activity.fallbacks == {"higher_order.flex_attention"}
    assert_close(result, plainly(*tensors, ranked)[0])


@pytest.mark.long
def test_a_captured_tensor_gets_pytorchs_gradient():
    tensors, mask = operands(), mask_of(window)
    slopes = SLOPES.clone().requires_grad_()

    def learned(score, b, h, i, j):
        return score + slopes[h] * (j - i)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Firesteel falls back")
        result = compile_strictly(flex_attention, fallback=True)(*tensors, learned, mask)
        [actual] = torch.autograd.grad(result.square().sum(), slopes)
    [expected] = torch.autograd.grad(plainly(*tensors, learned, mask)[0].square().sum(), slopes)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.long
def test_the_other_doors():
    tensors, mask = operands(), mask_of(window)

    def attend(*tensors):
        return flex_attention(*tensors, soft_cap, mask) + 1

    expected = plainly(*tensors, soft_cap, mask)[0] + 1
    checked = torch.compile(attend, backend="firesteel", options={"check": True})
    assert_close(checked(*tensors), expected)
    activity = Activity()
    compiled = firesteel.compile(attend, fallback=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It goes on to torch.compile, after a call in eager.
        for _ in range(2):
            assert_close(compiled(*tensors), expected)
    assert activity.native_calls > 0
    assert "attention" in str(firesteel.explain(attend, *tensors))


@pytest.mark.long
def test_memory_does_not_grow_with_the_scores():
    run_script(
        """
        import resource, torch
        from torch.nn.attention.flex_attention import BlockMask, flex_attention

        def window(b, h, i, j):
            return (i >= j) & (i - j < 128)

        rows = torch.arange(512, dtype=torch.int32)
        indices = torch.stack([rows, (rows - 1).clamp(0)], -1)[None, None]
        mask = BlockMask.from_kv_blocks(
            (rows + 1).clamp(max=2)[None, None], indices, mask_mod=window,
            seq_lengths=(65536, 65536), compute_q_blocks=False,
        )
        x = torch.randn(1, 1, 65536, 16)
        attend = torch.compile(flex_attention, backend="firesteel", options={"fallback": False})
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        result = attend(x, x, x, block_mask=mask)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**19  # KiB
        seen = x[0, 0, -128:]
        torch.testing.assert_close(result[0, 0, -1], (seen @ seen[-1] / 4).softmax(0) @ seen)
        """
    )
