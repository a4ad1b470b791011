"""Complex numbers and Fourier transforms, beyond the small samples of PyTorch's operator tests."""

import pytest
import torch
from harness import assert_same, check, compile_strictly
from test_lowerings import Sample, lower_and_evaluate

import firesteel

aten = torch.ops.aten


def complex_randn(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype)


def lowered(operator, *args, **kwargs):
    """Ours by the reference evaluator, and eager's."""
    expected = operator(*args, **kwargs)
    return lower_and_evaluate(operator, Sample(args, kwargs), [expected])[0], expected


def assert_near(actual, expected, tolerance=1e-5):
    """A transform's error goes with the size of its terms."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


@pytest.mark.parametrize("length", [1, 2, 67, 400, 2049, 4099, 10_000])
@pytest.mark.parametrize("dim", [0, 1])
def test_transforms_of_any_length(length, dim):
    x = torch.randn(length, 19 if length < 1000 else 2).movedim(0, dim)
    z = torch.complex(x, x.flip(dim))
    for operator, signal in (aten.fft_rfft, x), (aten.fft_ifft, z), (aten.fft_irfft, z):
        assert_near(*lowered(operator.default, signal, length, dim))


def test_a_bad_sample_stays_in_its_own_signal():
    x = torch.randn(20, 30)
    x[3, 5] = torch.nan
    ours, _ = lowered(aten.fft_rfft.default, x)
    assert ours.isnan().any(1).nonzero().tolist() == [[3]]


def test_the_phase_of_a_negative_mean_is_pi():
    ours, theirs = lowered(aten.fft_rfft.default, -torch.rand(2, 6000))
    assert_same(ours[:, [0, -1]].angle(), theirs[:, [0, -1]].angle().contiguous())


@pytest.mark.parametrize(
    "name",
    [
        *("abs", "angle", "sgn", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "reciprocal"),
        *("sin", "cos", "tan", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
    ],
)
def test_functions_on_branch_cuts_and_far_from_one(name):
    parts = torch.tensor([-30, -2, -0.5, -1e-6, -0.0, 0.0, 1e-6, 0.5, 2, 30], dtype=torch.float64)
    z = torch.complex(*torch.meshgrid(parts, parts, indexing="ij")).flatten()
    z = z[z != 0]
    if name in ("abs", "angle", "sgn", "sqrt", "log"):
        z = torch.cat([z, z * 1e25, z * 1e-25])
    operator = getattr(aten, name).default
    ours, _ = lowered(operator, z.cfloat())
    exact = operator(z.cfloat().cdouble()).to(ours.dtype)
    torch.testing.assert_close(ours, exact, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("operator", "args"),
    [
        (aten.logsumexp.default, (complex_randn(3), [0])),
        (aten.randn_like.default, (complex_randn(3),)),
        (aten.mul.Scalar, (torch.ones(3, dtype=torch.float16), 1j)),
    ],
)
def test_what_is_not_known_to_be_right_is_refused(operator, args):
    with pytest.raises(NotImplementedError, match="complex"):
        lower_and_evaluate(operator, Sample(args, {}), [])


def test_windows_that_leave_a_gap_are_an_error():
    arguments = Sample((complex_randn(5, 4), 8, 8, 8, torch.hann_window(8)), {})
    with pytest.raises(RuntimeError, match="window overlap add min"):
        lower_and_evaluate(aten.istft.default, arguments, [torch.empty(24)])


def test_windows_aligned_to_their_first_sample():
    arguments = torch.randn(2, 50), 16, 3, 10, torch.rand(10), False, "reflect"
    assert_near(*lowered(aten.stft.center, *arguments, return_complex=True, align_to_window=True))


def test_writes_through_parts_pairs_and_conjugates():
    def write(z, x):
        z.real.mul_(2)
        z[1:].imag.add_(x[1:, 0])
        z.conj()[:2].mul_(1 + 2j)
        torch.view_as_real(z)[0].neg_()
        torch.view_as_complex(x).mul_(z)
        return z.conj().imag * 2, x.sum() * 1j

    check(write, (complex_randn(5), torch.randn(5, 2)))


def test_rotary_embedding_by_complex_products():
    def rotate(x, angles):
        turns = torch.polar(torch.ones_like(angles), angles)
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(
            -2
        )

    # Whole vectors, and a tail.
    check(rotate, (torch.randn(3, 5, 166), torch.randn(5, 83)))


def test_gradients_of_a_spectral_layer_to_the_second_order():
    def layer(x, weight):
        modes = torch.einsum("bihw,iohw->bohw", torch.fft.rfft2(x)[..., :3], weight)
        y = torch.fft.irfft2(modes / (1 + modes.abs()), x.shape[-2:])
        return (y.sin() * (torch.fft.fft(y) + 2j).sqrt().real).sum()

    x = torch.randn(2, 2, 5, 10, dtype=torch.float64, requires_grad=True)
    weight = complex_randn(2, 3, 5, 3, dtype=torch.complex128).requires_grad_()

    def derivatives(function):
        first = torch.autograd.grad(function(x, weight), (x, weight), create_graph=True)
        return first, torch.autograd.grad(sum(g.abs().square().sum() for g in first), (x, weight))

    torch.testing.assert_close(derivatives(compile_strictly(layer)), derivatives(layer))


def test_pytorchs_gradient_of_a_product_with_a_complex_number():
    def turn(z):
        return z * (1 - 2j) / 3j

    z, upstream = complex_randn(4).requires_grad_(), complex_randn(4)
    ours = torch.autograd.grad(compile_strictly(turn, autodiff="torch")(z), z, upstream)
    torch.testing.assert_close(ours, torch.autograd.grad(turn(z), z, upstream))


def test_an_exported_filter_takes_other_lengths_and_batches(tmp_path):
    class Filter(torch.nn.Module):
        def forward(self, x):
            window = torch.hann_window(64)
            spectra = torch.stft(x, 64, 16, window=window, return_complex=True)
            kept = torch.polar(spectra.abs().clamp(max=3), spectra.angle())
            signal = torch.istft(kept, 64, 16, window=window)
            return signal, torch.fft.rfft(x)

    sizes = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(Filter(), (torch.randn(2, 300),), dynamic_shapes=sizes)
    torch.export.save(exported, tmp_path / "filter.pt2")
    program = firesteel.load(tmp_path / "filter.pt2")
    for x in torch.randn(3, 211), torch.randn(18, 2048), torch.randn(2, 5003):
        for ours, theirs in zip(program(x), Filter()(x), strict=True):
            assert_near(torch.as_tensor(ours), theirs)


@pytest.mark.long
def test_complex_values_pass_through_branches_and_loops():
    def iterate(z, c):
        def step(count, z):
            return count + 1, z * z + c

        _, z = torch.while_loop(lambda count, _: count < 3, step, (torch.tensor(0), z))
        return torch.cond(c.real.sum() > 0, lambda z: z.conj() * 2j, lambda z: z.exp(), (z,))

    z, c = complex_randn(7) / 3, complex_randn(7) / 3
    check(iterate, (z, c), (z, -c))


@pytest.mark.filterwarnings("ignore:Firesteel", "ignore:.*torch.jit")
@pytest.mark.parametrize("door", ["torch.compile", "firesteel.compile", "TorchScript"])
def test_an_operator_in_pytorch_keeps_its_conjugations_from_the_first_call(door):
    if door == "TorchScript" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")

    def function(a):
        return torch.linalg.pinv(a) * 2

    a = complex_randn(4, 4).requires_grad_(door != "TorchScript")
    if door == "torch.compile":
        compiled = torch.compile(function, backend="firesteel")
    else:
        inner = torch.jit.trace(function, a) if door == "TorchScript" else function
        compiled = firesteel.compile(lambda a: inner(a))
    for _ in range(3):
        assert_near(compiled(a), function(a))
