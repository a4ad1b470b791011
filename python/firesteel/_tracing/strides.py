"""The operators whose CPU kernel lays its result out otherwise than their fake one does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from firesteel._torch import OpOverload, is_contiguous_or_false, schema_of, suggest_memory_format
from firesteel._tracing.metadata import describe_tensor

# From the fake result and the arguments, a tensor like the real result.
Rule = Callable[[Tensor, Any], Tensor]


def _contiguous(result: Tensor, _: Any) -> Tensor:
    return result.new_empty(result.shape)


def _contiguous_or_channels_last(result: Tensor, args: Any) -> Tensor:
    return torch.empty_like(result, memory_format=suggest_memory_format(args[0]))


def _like_first(result: Tensor, args: Any) -> Tensor:
    return torch.empty_like(args[0]) if result.dim() > 0 else result


def _like_a_product(result: Tensor, args: Any) -> Tensor:
    return torch.empty_like(args[0] * args[1], dtype=result.dtype)


def _like_a_scaling(result: Tensor, args: Any) -> Tensor:
    scale = args[1].contiguous() if args[1].is_floating_point() else args[1]
    return _like_a_product(result, (args[0], scale))


def _padded(result: Tensor, args: Any) -> Tensor:
    is_affected = result.dim() == 5 and any(mode in ("reflect", "replicate") for mode in args[2:3])
    return _contiguous_or_channels_last(result, args) if is_affected else result


_RULES: dict[str, Rule] = {
    f"aten::{name}": rule
    for rule, names in {
        _contiguous: """
            _upsample_nearest_exact1d cross_entropy_loss log_sigmoid log_sigmoid_forward nll_loss2d
            nll_loss2d_forward nll_loss_nd normal one_hot upsample_nearest1d""",
        _contiguous_or_channels_last: """
            _batch_norm_with_update _native_batch_norm_legit _native_batch_norm_legit_no_training
            batch_norm channel_shuffle group_norm native_batch_norm native_group_norm
            reflection_pad3d replication_pad3d""",
        _like_first: "binary_cross_entropy",
        _like_a_product: """
            copysign div divide floor_divide heaviside logaddexp logaddexp2 logical_and
            logical_or logical_xor native_dropout_backward special_xlog1py special_xlogy xlogy""",
        _like_a_scaling: "ldexp",
        _padded: "pad",
    }.items()
    for name in names.split()
}


def with_eager_strides(operator: OpOverload, args: Any, result: Any) -> Any:
    """`result`, or another fake tensor in the place of its first. A fake mode must be active."""
    schema = schema_of(operator)
    rule = _RULES.get(schema.name)
    if rule is None or schema.returns[0].alias_info is not None:
        return result
    if all(is_contiguous_or_false(arg) for arg in args if isinstance(arg, Tensor)):
        return result
    fake = result if isinstance(result, Tensor) else result[0]
    if fake.device.type != "cpu":
        return result
    real = rule(fake, args)
    if _telling_strides(real) == _telling_strides(fake):
        return result
    return real if result is fake else (real, *result[1:])


def _telling_strides(tensor: Tensor) -> list[Any]:
    meta = describe_tensor(tensor)
    return [stride for size, stride in zip(meta.shape, meta.strides, strict=True) if size != 1]
