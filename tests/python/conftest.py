import gc
import logging
from collections.abc import Callable, Iterator

import pytest
import torch
from slices import SLICE

from firesteel._execution.weights import frozen_weights

pytest.register_assert_rewrite("harness", "training_harness")
# pytest would give this logger a handler, and so turn on PyTorch's slow structured trace.
logging.getLogger("torch.__trace").propagate = True


def pytest_report_header() -> str:
    return f"operator tests: FIRESTEEL_TEST_SLICE={SLICE}"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRESTEEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_dynamo() -> Iterator[None]:
    # Past its limit of recompiles, Dynamo would run a function eagerly without a word.
    torch.compiler.reset()
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def without_gradients() -> Iterator[None]:
    with torch.no_grad():
        yield


@pytest.fixture
def prepared_bytes(fresh_dynamo: None) -> Callable[[], int]:
    """How much has been prepared from frozen weights since the test began, and is still held."""
    gc.collect()
    before = frozen_weights.store.bytes
    return lambda: frozen_weights.store.bytes - before
