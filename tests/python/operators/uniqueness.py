"""Brings eigenvectors and singular vectors into one form, whichever of the right ones they are.

Only orthogonal maps are applied, within the spaces of equal values. So vectors that are wrong, in
their lengths or in their pairing too, stay wrong. Doing it twice changes nothing.
"""

import torch

_FACTORISING = """
    cholesky_inverse cholesky_solve geqrf linalg.cholesky linalg.cholesky_ex linalg.cond
    linalg.det linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.householder_product
    linalg.inv linalg.inv_ex linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve
    linalg.lstsq linalg.lstsq.grad_oriented linalg.lu linalg.lu_factor linalg.lu_factor_ex
    linalg.lu_solve linalg.matrix_norm linalg.matrix_power linalg.matrix_rank
    linalg.matrix_rank.hermitian linalg.matrix_sqrth linalg.norm linalg.pinv
    linalg.pinv.hermitian linalg.pinv.singular linalg.polar linalg.qr linalg.slogdet
    linalg.solve linalg.solve_ex linalg.solve_triangular linalg.svd linalg.svdvals
    linalg.tensorinv linalg.tensorsolve logdet lu lu_solve norm.nuc ormqr pca_lowrank pinverse
    svd svd_lowrank triangular_solve"""
MAY_BE_SINGULAR = frozenset(_FACTORISING.split())
"""For a singular matrix, rounding decides these entries' results, gradients or errors."""

# Relative to the largest value.
_SAME_VALUE = 1e-5


def _directions(rows, columns):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(rows, columns, generator=generator, dtype=torch.float64)


def _turns(vectors, labels):
    """For each matrix, the map that takes the columns of each label closest to fixed directions."""
    count = vectors.shape[-1]
    directions = _directions(*vectors.shape[-2:])
    flat = vectors.detach().double().nan_to_num(0, 0, 0).reshape(-1, *vectors.shape[-2:])
    turns = torch.zeros(len(flat), count, count, dtype=torch.float64)
    for turn, matrix, own in zip(turns, flat, labels.reshape(-1, count), strict=True):
        for label in own.unique():
            (chosen,) = (own == label).nonzero(as_tuple=True)
            left, _, right = torch.linalg.svd(matrix[:, chosen].T @ directions[:, chosen])
            turn[chosen[:, None], chosen] = left @ right
    return turns.reshape(*vectors.shape[:-2], count, count).to(vectors.dtype)


def _labels(values):
    """Equal for sorted values that are the same."""
    bound = _SAME_VALUE * values.abs().amax(-1, keepdim=True)
    return (values.diff(prepend=values[..., :1]).abs() > bound).cumsum(-1)


def _symmetric(values, vectors):
    if vectors.numel() == 0:
        return values, vectors
    return values, vectors @ _turns(vectors, _labels(values))


def _singular(u, values, v):
    if values.numel() == 0 or u.numel() == 0:
        return u, values, v
    count = values.shape[-1]
    # The vectors of zeros, and those that complete a basis, have no partners.
    is_paired = values > _SAME_VALUE * values[..., :1]
    labels = _labels(values).where(is_paired, -1)

    def turns_of(x):
        return _turns(x, torch.nn.functional.pad(labels, (0, x.shape[-1] - count), value=-1))

    of_u, of_v = turns_of(u), turns_of(v)
    shared = of_v[..., :count, :count]
    shared.copy_(of_u[..., :count, :count].where(is_paired[..., None, :], shared))
    return u @ of_u, values, v @ of_v


def _singular_with_rows(u, values, rows):
    if rows.dim() < 2:
        return u, values, rows
    u, values, v = _singular(u, values, rows.mT)
    return u, values, v.mT


def _order(values):
    return (values.real + 0.37 * values.imag).argsort(-1)


def _general(values, vectors):
    order = _order(values)
    vectors = vectors.gather(-1, order[..., None, :].expand_as(vectors))
    along = _directions(1, vectors.shape[-2]).to(vectors.dtype) @ vectors
    # With its gradient, as eager wants a loss that does not depend on the phase.
    return values.gather(-1, order), vectors * (along.abs() / along)


# By the name of an entry or an operator: how many results it has, and their form.
FORMS = {
    name: form
    for names, form in {
        "linalg.eigh linalg_eigh _linalg_eigh": (2, _symmetric),
        "linalg.svd linalg_svd _linalg_svd": (3, _singular_with_rows),
        "svd": (3, _singular),
        "linalg.eig linalg_eig": (2, _general),
        "linalg.eigvals linalg_eigvals _linalg_eigvals": (1, lambda x: (x.gather(-1, _order(x)),)),
    }.items()
    for name in names.split()
}


def in_one_form(name, result):
    """Anything that follows the operator's own results, such as gradients, stays as it is."""
    if name not in FORMS:
        return result
    count, form = FORMS[name]
    results = (result,) if isinstance(result, torch.Tensor) else tuple(result)
    return (*form(*results[:count]), *results[count:])
