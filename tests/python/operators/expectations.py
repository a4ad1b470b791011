"""The entries of PyTorch's operator tests that are treated specially, and why."""

UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}
"""Only the dtype and the shape of the result are defined."""

ANY_TIE = {"kthvalue", "median", "mode", "msort", "nanmedian", "sort", "topk"}
"""Of equal elements, the indices may name any."""


def _by_name(names_by_reason):
    return {name: reason for reason, names in names_by_reason.items() for name in names.split()}


FALLBACKS = _by_name(
    {
        "it makes complex32": "chalf",
        "PyTorch's formula solves a complex system": """
            linalg.eig-gradient_by_torch linalg.eigvals-gradient_by_torch""",
        "along the last of several axes, PyTorch's fake result has an axis too many": """
            unique_consecutive""",
        "it reads memory outside its argument": """
            as_strided-strided as_strided.partial_views as_strided_copy-strided
            as_strided_scatter-strided""",
        "symbolic strides might reach outside its argument": """
            as_strided-dynamic as_strided_copy-dynamic as_strided_scatter-dynamic""",
        "PyTorch's formula gives a zero tensor without memory": "sgn-gradient_by_torch",
        "from a start in a tensor, only PyTorch's assertions tell the length of its slice": """
            narrow-gradient_by_torch""",
        "its result is uint64": "hash_tensor",
        "it is a custom operator of torch.nn": """
            nn.functional.linear_cross_entropy.chunked
            nn.functional.linear_cross_entropy.chunked_none""",
    }
)
"""The entries, or entry-variant pairs, of which a sample may need the fallback."""

REFUSALS = (
    "complex32",
    "complex numbers is not supported",
    "a number of pieces that depends on the data",
    "a ranking loss of integers",
    "an einsum of narrow integers",
    "interpolating integers",
    "negative circular padding",
    "this dropout in training mode",
    "updating the running",
)
"""The reasons for which the table may refuse a direct call from an entry outside FALLBACKS."""

SKIPS = _by_name(
    {
        "eager runs it only on a GPU": """
            jiterator_2inputs_2outputs jiterator_4inputs_with_extra_args jiterator_binary
            jiterator_binary_return_by_ref jiterator_unary""",
        "Dynamo bounds the result's size before broadcasting, so it fails with any backend": """
            masked_select""",
        "eager gives the base a gradient only where it is overwritten, which is wrong": """
            as_strided_scatter-gradient as_strided_scatter-gradient_at_kinks
            as_strided_scatter-complex_gradient""",
        "its gradient cancels, so that eager's own error is near the tolerance": """
            linalg.householder_product-complex_gradient""",
        "eager shares the gradient with a tied element that include_self=False leaves out": """
            index_reduce.amax-gradient_at_kinks index_reduce.amin-gradient_at_kinks
            scatter_reduce.amax-gradient_at_kinks scatter_reduce.amin-gradient_at_kinks""",
        "beyond 5, eager's result has only six correct digits": """
            special.bessel_j0-float64 special.bessel_j1-float64 special.bessel_y0-float64
            special.bessel_y1-float64""",
        "below -2, eager's result has only six correct digits": "special.airy_ai-float64",
        "eager shares a positive gradient among tied elements, and gives each a negative one": """
            _segment_reduce.lengths-gradient_at_kinks _segment_reduce.offsets-gradient_at_kinks""",
        "its arguments are sparse, which Dynamo does not capture": """
            sparse.mm.reduce sparse.sampled_addmm""",
    }
)
"""The entries, or entry-variant pairs, that are not run."""

DIFFERENT_AT_EXTREMES = _by_name(
    {
        "at the poles we give infinity, and eager a large number made of rounding errors": """
            polygamma.polygamma_n_0 polygamma.polygamma_n_1 polygamma.polygamma_n_2
            polygamma.polygamma_n_3 polygamma.polygamma_n_4
            special.polygamma.special_polygamma_n_0""",
        "at a degree of 1e18, eager takes as many steps or has no correct digit": """
            special.chebyshev_polynomial_t special.chebyshev_polynomial_u
            special.chebyshev_polynomial_v special.chebyshev_polynomial_w
            special.laguerre_polynomial_l special.legendre_polynomial_p
            special.shifted_chebyshev_polynomial_t special.shifted_chebyshev_polynomial_u
            special.shifted_chebyshev_polynomial_v special.shifted_chebyshev_polynomial_w""",
        "far below zero, eager loses the phase": "special.airy_ai",
        "where the second argument is infinite we give the limit 0, and eager NaN": "special.zeta",
    }
)
"""The functions that test_extreme_values.py leaves out."""
