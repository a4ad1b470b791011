"""Runs samples through torch.compile and says how far each got."""

import enum

import torch
from torch._dynamo.exc import BackendCompilerFailed, TorchDynamoException

import firesteel

# Dynamo's cost for a graph is shared by this many samples.
BATCH = 8


class Outcome(enum.IntEnum):
    """An entry's outcome is the greatest of its samples'."""

    NOT_CAPTURED = 0
    NATIVE = 1
    FALLBACK = 2


def run(function, references, dynamic=False, **options):
    """Checks every sample, with `fallback` off if it can. Gives an outcome and its cause."""
    outcomes = [(Outcome.NOT_CAPTURED, "eager refuses every sample")] if not references else []
    for start in range(0, len(references), BATCH):
        batch = references[start : start + BATCH]
        try:
            outcomes.append(_run_together(function, batch, dynamic, options))
        except TorchDynamoException as error:
            if isinstance(error, BackendCompilerFailed):
                raise
            if len(batch) > 1:
                outcomes += [run(function, [reference], dynamic, **options) for reference in batch]
            else:
                outcomes.append((Outcome.NOT_CAPTURED, str(error).strip().partition("\n")[0]))
    return max(outcomes)


def _run_together(function, references, dynamic, options):
    try:
        _check(function, references, dynamic, options | {"fallback": False})
    except (BackendCompilerFailed, NotImplementedError) as error:
        # A backward graph is compiled when it is first needed, outside Dynamo.
        refusal = getattr(error, "inner_exception", error)
        if not isinstance(refusal, NotImplementedError):
            raise
        _check(function, references, dynamic, options | {"fallback": True})
        return Outcome.FALLBACK, str(refusal).partition("\n")[0]
    return Outcome.NATIVE, ""


def _check(function, references, dynamic, options):
    def call_each(calls):
        return [function(*args, **kwargs) for args, kwargs in calls]

    torch._dynamo.reset_code(call_each.__code__)
    compiled = torch.compile(
        call_each,
        backend="firesteel",
        fullgraph=True,
        dynamic=dynamic,
        options=options,
    )
    samples = [reference.sample.copy() for reference in references]
    before = firesteel.statistics().fallbacks
    results = compiled([tuple(sample) for sample in samples])
    results = references[0].complete(list(map(references[0].in_one_form, results)), samples)
    assert options["fallback"] or firesteel.statistics().fallbacks == before
    for reference, result, sample in zip(references, results, samples, strict=True):
        try:
            reference.check(result, sample)
        except AssertionError as error:
            raise AssertionError(f"{error}\nfor the arguments {reference.sample}") from None
