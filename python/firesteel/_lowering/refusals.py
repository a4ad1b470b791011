"""Chooses between the operator table, PyTorch's definition of an operator and the fallback."""

from collections.abc import Callable

from firesteel import _core
from firesteel._fallback import Fallback
from firesteel._lowering.segment import name_of
from firesteel._tracing.flex_attention import is_flex_attention
from firesteel._tracing.tape import Call, MispredictionError, Step, slots_in


def try_table(call: Call, record: Callable[[Call], None]) -> list[Step] | Fallback:
    """What is left to do once `record` has been tried: other steps or none, or a fallback."""
    name = name_of(call.operator)
    reason = "it has no lowering" if name.startswith("aten.") else "it is a custom operator"
    may_expand = True
    if _core.has_operator(name) or is_flex_attention(call.operator):
        try:
            record(call)
            return []
        except RuntimeError as refusal:
            if call.is_predicted:
                raise MispredictionError from refusal
            reason = str(refusal)
            # Arguments that are invalid must reach PyTorch, which raises the usual error.
            may_expand = isinstance(refusal, NotImplementedError)
    if call.expansion and may_expand:
        lacking = _first_lacking(call.expansion)
        if lacking is None:
            return call.expansion
        if not _core.has_operator(name):
            reason = f"it calls {lacking}, which has no lowering"
    return Fallback(name, reason, call.origin)


def check_tensors(call: Call) -> None:
    """Raises NotImplementedError if no segment could have them."""
    results = slots_in(call.result)
    for slot in (*call.reads, *results):
        if slot.meta.foreign:
            raise NotImplementedError(f"a tensor has {slot.meta.foreign}")
    if any(slot.meta.is_expanded for slot in call.writes):
        raise NotImplementedError("it writes to a tensor whose elements share memory")
    for slot in results:
        if slot.meta.reads_otherwise and all(slot.storage is not s.storage for s in call.reads):
            raise NotImplementedError("a result has values that are not stored as they read")


def _first_lacking(steps: list[Step]) -> str | None:
    for step in steps:
        if isinstance(step, Call) and not _core.has_operator(name := name_of(step.operator)):
            lacking = _first_lacking(step.expansion) if step.expansion else name
            if lacking is not None:
                return lacking
    return None
