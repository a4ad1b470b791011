import pytest

from firesteel import _core
from firesteel.bounds import _compiled


@pytest.fixture
def evaluated(monkeypatch):
    """The reference evaluator runs the graphs of bounds, which is quick enough for hundreds."""
    compile_graph = _compiled._compile

    def evaluate(graph):
        if graph.parameter_count:
            return compile_graph(graph)
        return lambda inputs, _: _core.evaluate(graph, inputs)

    monkeypatch.setattr(_compiled, "_compile", evaluate)
    yield
    _compiled.around_centre.cache_clear()
    _compiled.along_line.cache_clear()
