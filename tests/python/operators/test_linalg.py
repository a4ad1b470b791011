"""Factorisations and solvers, where PyTorch's table of tests has only small, benign matrices."""

import pytest
import torch
from agreement import Reference
from harness import Activity, compile_strictly
from samples import Sample
from test_lowerings import lower_and_evaluate
from torch import linalg
from torch.utils._pytree import tree_leaves
from training_harness import check_gradients, leaf, on_both_routes

import firesteel

aten = torch.ops.aten
NAN, INF = float("nan"), float("inf")
pytestmark = pytest.mark.filterwarnings("ignore")


def ours(operator, *args, like=None, **kwargs):
    """Through the table and the evaluator, which calls the routines. `like` replaces the input."""
    expected = tree_leaves(operator(args[0] if like is None else like, *args[1:], **kwargs))
    return lower_and_evaluate(operator, Sample(args, kwargs), expected)


def agree(operator, *args, **kwargs):
    sample = Sample(args, kwargs)
    reference = Reference(operator.overloadpacket.__name__, operator, sample)
    reference.check(tuple(ours(operator, *args, **kwargs)), sample)


def matrices(*shape):
    return torch.randn(shape, dtype=torch.float64)


def positive(a):
    return a @ a.mT + torch.eye(a.shape[-2], dtype=a.dtype)


def structured(rows, columns):
    """With repeated, vanishing or graded singular values, and at the ends of the range."""
    i, j = torch.arange(rows)[:, None], torch.arange(columns)
    patterns = [
        i + j >= 0,
        i + j < 0,
        i % 6 == j % 6,
        i // 2 == j // 2,
        i + 1 == j,
        (i + 1) * (j + 1),
        1 / (i + j + 1),
        (i == j) * (1 + i % 3) + (i + 1 == j) * torch.randint(2, (rows, columns)),
        torch.rand(rows, columns) < 0.05,
        matrices(rows, columns) * 0.1 ** i.double(),
        matrices(rows, columns) * 10.0 ** j.double(),
        matrices(rows, columns) * 1e250,
        matrices(rows, columns) * 1e-250,
    ]
    return torch.stack([pattern.double() for pattern in patterns])


def assert_near(actual, expected):
    """Beside the largest element of each matrix."""
    scale = expected.abs().amax((-2, -1), keepdim=True).clamp(min=1e-300)
    torch.testing.assert_close(actual / scale, expected / scale, rtol=0, atol=1e-11)


def assert_orthogonal(q):
    assert_near(q.mT @ q, torch.eye(q.shape[-1], dtype=q.dtype).expand(*q.shape[:-2], -1, -1))


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 1), (23, 23), (43, 43), (70, 31), (18, 52)])
def test_svd_and_qr_hold_for_structured_matrices(shape):
    a, count = structured(*shape), min(shape)
    u, values, vh = ours(aten.linalg_svd.default, a)
    assert_near(values[:, None], linalg.svdvals(a)[:, None])
    assert_near(u[..., :count] * values[:, None] @ vh[:, :count], a)
    q, r = ours(aten.linalg_qr.default, a, "complete")
    assert_near(q @ r, a)
    assert torch.equal(r, r.triu())
    for basis in (u, vh, q):
        assert_orthogonal(basis)


@pytest.mark.parametrize("size", [1, 2, 3, 24, 55])
def test_eigenvectors_hold_for_structured_matrices(size):
    a = structured(size, size)
    symmetric = a.tril() + a.tril(-1).mT
    values, vectors = ours(aten.linalg_eigh.default, a)
    assert_near(values[:, None], linalg.eigvalsh(a)[:, None])
    assert_near(vectors * values[:, None] @ vectors.mT, symmetric)
    assert_orthogonal(vectors)


def test_general_eigenvectors_hold_for_structured_matrices():
    a = structured(12, 12)
    values, vectors = compile_strictly(linalg.eig)(a)
    torch.testing.assert_close(vectors.norm(dim=-2), torch.ones_like(values.real))
    error = (a.to(vectors.dtype) @ vectors - vectors * values[:, None]).abs().amax((-2, -1))
    assert (error <= 1e-9 * a.abs().amax((-2, -1))).all()


def test_blocked_algorithms_give_lapacks_factors():
    square, tall = matrices(70, 70), matrices(2, 150, 60)
    agree(aten.linalg_cholesky.default, positive(square), upper=True)
    agree(aten.linalg_solve.default, square, matrices(2, 70, 3))
    agree(aten.linalg_solve_triangular.default, positive(square), matrices(70, 130), upper=False)
    agree(aten.linalg_slogdet.default, square)
    agree(aten.linalg_matrix_exp.default, square)
    for a in (square, tall, tall.mT):
        agree(aten.linalg_lu_factor.default, a)
        agree(aten.geqrf.default, a)
        agree(aten.linalg_pinv.atol_rtol_float, a)


def test_indefinite_matrices_get_lapacks_blocks_of_two():
    a = matrices(20, 9, 9)
    packed, pivots = linalg.ldl_factor(a)
    assert (pivots < 0).any()
    agree(aten.linalg_ldl_factor.default, a)
    agree(aten.linalg_ldl_solve.default, packed, pivots, matrices(20, 9, 2))


@pytest.mark.parametrize(
    ("own", "other"), [((), (2, 3)), ((2, 3), ()), ((2, 1), (3,)), ((1, 3), (2, 1)), ((1,), (0,))]
)
def test_batches_of_systems_broadcast(own, other):
    a, b = matrices(*own, 4, 4), matrices(*other, 4, 5)
    agree(aten.linalg_solve_ex.default, a, b)
    agree(aten.linalg_solve_ex.default, a, b.mT, left=False)
    agree(aten.linalg_lu_solve.default, *linalg.lu_factor(a), b.mT, left=False, adjoint=True)
    agree(aten.cholesky_solve.default, b, linalg.cholesky(positive(a)))


@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelsd", "gelss"])
def test_least_squares_give_what_each_driver_does(driver):
    for rows, columns in [(7, 3), (3, 3), (3, 7)]:
        a = matrices(2, rows, columns)
        for b in (matrices(2, rows), matrices(1, rows, 4)):
            agree(aten.linalg_lstsq.default, a, b, driver=driver)
    if driver != "gels":
        deficient = matrices(4, 2) @ matrices(2, 5)
        agree(aten.linalg_lstsq.default, deficient, matrices(4, 1), 1e-10, driver=driver)


@pytest.mark.parametrize("size", [4, 40])
def test_info_names_the_place_of_a_failure(size):
    a = positive(matrices(3, size, size))
    a[1, 2], a[1, :, 2] = 0, 0
    a[2, -1, -1] = -1
    for operator in (aten.linalg_cholesky_ex, aten.linalg_inv_ex, aten.linalg_lu_factor_ex):
        info = ours(operator.default, a)[-1]
        assert info[1] == 3
        assert torch.equal(info, operator(a)[-1])
    a[0, 1, 0] = NAN
    assert ours(aten.linalg_cholesky_ex.default, a)[1].tolist() == [2, 3, size]


@pytest.mark.parametrize("bad", [NAN, INF])
@pytest.mark.parametrize("size", [3, 40])
def test_numbers_that_are_not_finite_end_in_nan_or_an_error(size, bad):
    good = positive(matrices(size, size))
    a = good.clone()
    a[1, 0] = bad
    for operator in (aten.linalg_svd.default, aten.linalg_eigh.default, aten.pinverse.default):
        if bad == INF:
            assert all(x.isnan().all() for x in ours(operator, a, like=good))
            continue
        with pytest.raises(linalg.LinAlgError, match="failed to converge"):
            ours(operator, a, like=good)
    for operator in (
        aten.linalg_matrix_exp,
        aten.linalg_lu,
        aten.linalg_qr,
        aten.linalg_ldl_factor_ex,
    ):
        assert not all(x.isfinite().all() for x in ours(operator.default, a, like=good))


@pytest.mark.parametrize("pivots", [[1, 4, 3], [0, 2, 3], [1, 2, -3], [-2, -3, 3], [-(2**31)] * 3])
def test_bad_pivots_are_refused(pivots):
    a, pivots = matrices(3, 3), torch.tensor(pivots, dtype=torch.int32)
    for operator in (aten.linalg_lu_solve.default, aten.linalg_ldl_solve.default):
        with pytest.raises(RuntimeError, match="pivots"):
            lower_and_evaluate(operator, Sample((a, pivots, a.clone()), {}), [a])


@on_both_routes
def test_a_failure_raises_eagers_error_and_the_next_call_works(autodiff):
    if autodiff == "torch" and torch.__version__ < "2.14":
        pytest.skip("AOTAutograd leaves the check out")

    def solve(a, b):
        return linalg.inv(a), linalg.cholesky(b)

    compiled, eye = compile_strictly(solve, autodiff=autodiff), torch.eye(3, requires_grad=True)
    with pytest.raises(linalg.LinAlgError, match="is singular"):
        compiled(0 * eye + 1, 1 * eye)
    with pytest.raises(linalg.LinAlgError, match="not positive-definite"):
        compiled(1 * eye, -eye)
    torch.testing.assert_close(compiled(2 * eye, 4 * eye), (eye / 2, 2 * eye))


class Fit(torch.nn.Module):
    def forward(self, x, y):
        gram = x.mT @ x + torch.eye(x.shape[-1])
        return (
            torch.cholesky_solve(x.mT @ y, linalg.cholesky(gram)),
            linalg.solve(gram, x.mT @ y),
            linalg.pinv(x),
            linalg.qr(x).R,
            linalg.svdvals(x),
            linalg.eigvalsh(gram),
            torch.logdet(gram),
        )


def test_an_exported_program_takes_any_sizes(tmp_path):
    sizes = dict.fromkeys(range(3), torch.export.Dim.AUTO)
    example = torch.randn(2, 7, 3), torch.randn(2, 7, 4)
    program = torch.export.export(Fit(), example, dynamic_shapes=(sizes, sizes))
    torch.export.save(program, tmp_path / "fit.pt2")
    loaded = firesteel.load(tmp_path / "fit.pt2")
    for batch, rows, columns in [(3, 40, 9), (50, 6, 5)]:
        x, y = torch.randn(batch, rows, columns), torch.randn(batch, rows, 2)
        expected = [result.float() for result in Fit()(x.double(), y.double())]
        torch.testing.assert_close([torch.as_tensor(z) for z in loaded(x, y)], expected)


@on_both_routes
def test_gradients_of_solvers_in_either_layout(autodiff):
    # PyTorch's formulas read the LU factors, which for some layouts are those of the transpose.
    def solve(a, b):
        return linalg.solve(a, b), linalg.det(a), linalg.det(b.mT), linalg.slogdet(a)[1]

    check_gradients(solve, [leaf(3, 3, dtype=torch.float64) for _ in "ab"], autodiff=autodiff)


def test_vectors_that_nobody_uses_leave_repeated_values_their_gradient():
    compiled = compile_strictly(lambda a: (linalg.svd(a).S, linalg.svd(a).U, *linalg.eigh(a)))
    a = torch.eye(3, requires_grad=True)
    singular, _, eigenvalues, _ = compiled(a)
    (singular.sum() + eigenvalues.sum()).backward()
    torch.testing.assert_close(a.grad, 2 * torch.eye(3))


SMOOTH = {
    "cholesky": lambda a: linalg.cholesky(positive(a)),
    "det": lambda a: (linalg.det(a[:, :3]), torch.logdet(positive(a))),
    "eig": lambda a: [x.abs().square().square().sum() for x in linalg.eig(a[:, :3])],
    "eigh": lambda a: [x.square() for x in linalg.eigh(positive(a))],
    "exp": lambda a: linalg.matrix_exp(a[:, :3]),
    "lu": lambda a: (linalg.lu(a)[1:], linalg.lu(a.mT)[1:]),
    "pinv": lambda a: (linalg.pinv(a), linalg.pinv(a.mT)),
    "qr": lambda a: (*linalg.qr(a), *linalg.qr(a.mT)),
    "solve": lambda a: linalg.solve(a[:, :3], a),
    "svd": lambda a: [x.square() for x in linalg.svd(a, full_matrices=False)],
}


@pytest.mark.parametrize(
    "name",
    [name if name == "solve" else pytest.param(name, marks=pytest.mark.long) for name in SMOOTH],
)
def test_second_derivatives(name):
    def loss(a):
        return sum(x.sin().sum() for x in tree_leaves(SMOOTH[name](a)))

    def derivatives(function, a):
        (first,) = torch.autograd.grad(function(a), a, create_graph=True)
        return first, torch.autograd.grad(first.sin().sum(), a)

    a = leaf(3, 5, dtype=torch.float64)
    torch.testing.assert_close(derivatives(compile_strictly(loss), a), derivatives(loss, a))


@pytest.mark.parametrize("name", ["linalg.svd", "linalg.eigh"])
def test_the_comparison_forgives_signs_and_nothing_else(name):
    sample = Sample((positive(matrices(4, 4)),), {})
    function = getattr(linalg, name.removeprefix("linalg."))
    reference = Reference(name, function, sample)

    def check(change, change_partner):
        result = list(function(*sample.args))
        position = 0 if name == "linalg.svd" else 1
        result[position] = result[position] @ change
        result[2:] = [change_partner.mT @ x for x in result[2:]]
        reference.check(tuple(result), sample)

    flip = torch.tensor([1.0, -1, 1, -1], dtype=torch.float64).diag()
    check(flip, flip)
    wrong = [(1.001 * flip, flip), (flip.roll(1, 0), flip.roll(1, 0))]
    for change, partner in wrong + [(flip, flip.abs())] * (name == "linalg.svd"):
        with pytest.raises(AssertionError):
            check(change, partner)


@pytest.mark.parametrize(("rows", "native_calls"), [(8, 1), (96, 2)])
def test_a_large_matrix_goes_to_lapack_unless_fallback_is_off(rows, native_calls):
    def solved(a, b):
        return linalg.solve(a * 2, b) + 1

    args = positive(matrices(rows, rows)), matrices(rows, 2)
    for fallback, count in ((False, 1), (True, native_calls)):
        activity = Activity()
        compiled = compile_strictly(solved, fallback=fallback, dynamic=True)
        torch.testing.assert_close(compiled(*args), solved(*args))
        assert (activity.native_calls, activity.fallbacks) == (count, set())
        torch.compiler.reset()
