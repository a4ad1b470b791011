"""Says when the option `quantize` has no effect."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from firesteel import _core
from firesteel._settings import Settings
from firesteel._statistics import totals

_this_thread = threading.local()


def unless_training(training: bool, settings: Settings) -> Settings:
    if not settings.quantize or not training:
        return settings
    warnings.warn(
        "Firesteel does not quantise a graph that needs gradients. For int8, call the model under "
        "torch.no_grad() or torch.inference_mode()",
        stacklevel=1,
    )
    in_floats = Settings(settings, settings.observer)
    in_floats.quantize = False
    return in_floats


@contextmanager
def watched(settings: Settings, continues: bool = False) -> Iterator[None]:
    """Warns if the block quantises nothing. A graph that `continues` counts with the next."""
    before = totals.quantized_products
    yield
    if not settings.quantize:
        return
    found = totals.quantized_products > before or getattr(_this_thread, "found", False)
    _this_thread.found = found and continues
    if not found and not continues:
        warnings.warn(f"Firesteel: in this graph {_core.nothing_to_quantize()}", stacklevel=1)
