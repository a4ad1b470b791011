import pytest

from firesteel import _fallback


@pytest.fixture(autouse=True)
def fresh_notices():
    _fallback.forget_notices()
