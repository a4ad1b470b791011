"""What it means for a compiled call to agree with eager."""

import torch
from expectations import ANY_TIE, UNINITIALISED
from torch.utils._pytree import tree_leaves, tree_map_only
from uniqueness import in_one_form

# Relative to the element, and absolute.
TOLERANCES = {
    torch.float64: (1e-7, 1e-9),
    torch.float32: (2e-5, 2e-6),
    torch.float16: (2e-3, 5e-4),
    torch.bfloat16: (1.6e-2, 4e-3),
    torch.complex64: (2e-5, 2e-6),
    torch.complex128: (1e-7, 1e-9),
}


class Reference:
    """Eager's answer to one call."""

    SLACK = 1

    def __init__(self, name, function, sample, is_elementwise=False):
        self.sample = sample
        self._name, self._function, self._is_elementwise = name, function, is_elementwise
        self._after = sample.copy()
        state = torch.get_rng_state()
        self.result = self._run(self._after)
        # Our generator is not eager's. test_random.py looks at the distributions.
        self._is_defined = name not in UNINITIALISED and torch.equal(state, torch.get_rng_state())

    def _run(self, sample):
        result = self._function(*sample.args, **sample.kwargs)
        return self.complete([self.in_one_form(result)], [sample])[0]

    def in_one_form(self, result):
        return in_one_form(self._name, result)

    @staticmethod
    def complete(results, samples):
        """What is compared for each of these calls."""
        return results

    def check(self, result, after):
        """`after` holds the arguments as the compiled call left them."""
        result = self.in_one_form(result)
        actual, expected = _leaves(result, after), _leaves(self.result, self._after)
        assert len(actual) == len(expected)
        for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            if not isinstance(theirs, torch.Tensor):
                assert not isinstance(ours, torch.Tensor)
                assert ours == theirs or (ours != ours and theirs != theirs), (ours, theirs)
                continue
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            assert ours.layout == theirs.layout
            if self._name in ANY_TIE and position == 1 and _gives_indices(result):
                assert _points_at(ours, actual[0], self.sample.args[0]), "the indices are wrong"
            elif self._name == "argsort" and position == 0:
                assert _sorts_alike(ours, theirs, self.sample.args[0]), "the order is wrong"
            elif self._is_defined:
                self._check_values(ours, theirs, position)

    def _check_values(self, ours, theirs, position):
        if theirs.layout != torch.strided:
            ours, theirs = ours.to_dense(), theirs.to_dense()
        wrong = ~self._close(ours, theirs)
        if wrong.any():
            # Eager rounds between steps where compiled code does not, so it may be further off.
            exact = self._in_float64()
            if exact is not None and exact[position].shape == ours.shape:
                wrong &= ~self._close(ours, exact[position].to(ours.dtype))
        assert not wrong.any(), (
            f"result {position}: {int(wrong.sum())} of {wrong.numel()} elements differ, such as "
            f"{ours[wrong][:4].tolist()} where eager gives {theirs[wrong][:4].tolist()}"
            f"{self._arguments_at(wrong)}"
        )

    def _arguments_at(self, chosen):
        tensors = [x for x in self.sample.args if getattr(x, "shape", None) == chosen.shape]
        return f" at {[x[chosen][:4].tolist() for x in tensors]}" if self._is_elementwise else ""

    def _close(self, ours, theirs):
        if theirs.dtype not in TOLERANCES or theirs.numel() == 0:
            return ours == theirs
        relative, absolute = (self.SLACK * bound for bound in TOLERANCES[theirs.dtype])
        if not self._is_elementwise:
            # A sum's rounding error goes with the size of its terms, not with its own.
            absolute *= max(1.0, float(theirs.abs().nan_to_num(0, 0).max()))
        wide = torch.promote_types(theirs.dtype, torch.float64)
        return torch.isclose(ours.to(wide), theirs.to(wide), relative, absolute, equal_nan=True)

    def _in_float64(self):
        def widen(tensor):
            if not (tensor.is_floating_point() or tensor.is_complex()):
                return tensor
            wide = torch.promote_types(tensor.dtype, torch.float64)
            return tensor.detach().to(wide).requires_grad_(tensor.requires_grad)

        sample = tree_map_only(torch.Tensor, widen, self.sample.copy())
        try:
            return _leaves(self._run(sample), sample)
        except (RuntimeError, TypeError):  # Such as with a dtype argument that no longer fits.
            return None


class GradientReference(Reference):
    """Eager's answer to one call, and the gradient of each argument that requires one."""

    SLACK = 5  # A gradient is often a small difference of large terms.

    @staticmethod
    def complete(results, samples):
        outputs = [_differentiable(result) for result in results]
        inputs = [_differentiable(sample) for sample in samples]
        upstreams = [_upstream(y, i) for own in outputs for i, y in enumerate(own)]
        outputs, flat = tree_leaves(outputs), tree_leaves(inputs)
        gradients = iter(
            torch.autograd.grad(outputs, flat, upstreams, materialize_grads=True)
            if outputs
            else map(torch.zeros_like, flat)
        )
        return [
            (*tree_leaves(result), *[next(gradients) for _ in own])
            for result, own in zip(results, inputs, strict=True)
        ]


def _differentiable(value):
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor) and x.requires_grad]


def _upstream(output, position):
    generator = torch.Generator().manual_seed(position)
    dtype = torch.complex64 if output.is_complex() else torch.float32
    return torch.randn(output.shape, generator=generator, dtype=dtype).to(output.dtype)


def _leaves(result, sample):
    leaves = tree_leaves(result) + [x for x in tree_leaves(sample) if isinstance(x, torch.Tensor)]
    return tree_map_only(torch.Tensor, torch.Tensor.detach, leaves)


def _gives_indices(result):
    return isinstance(result, tuple) and len(result) > 1 and result[1].dtype == torch.int64


def _points_at(indices, values, source):
    """Whether along some axis the indices are distinct and choose `values` from `source`."""
    if source.dim() == 0 or indices.numel() == 0:
        return not indices.any()
    for axis in range(source.dim()):
        index = indices if indices.dim() == source.dim() else indices.unsqueeze(axis)
        others = [d for d in range(source.dim()) if d != axis]
        if any(index.size(d) != source.size(d) for d in others) or index.max() >= source.size(axis):
            continue
        chosen = source.gather(axis, index).reshape(values.shape)
        same = (chosen == values) | ((chosen != chosen) & (values != values))
        if same.all() and index.sort(axis).values.diff(dim=axis).all():
            return True
    return False


def _sorts_alike(ours, theirs, source):
    """Whether two orders differ only among equal elements."""
    return torch.equal(ours, theirs) or any(
        _points_at(ours, source.gather(axis, theirs), source)
        for axis in range(source.dim())
        if theirs.max() < source.size(axis)
    )
