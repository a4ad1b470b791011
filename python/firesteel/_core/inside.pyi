"""For explain's view inside products. See src/tools/report/probe.h."""

from collections.abc import Sequence

from firesteel._core import CompiledGraph, Graph

class Probe:
    graph: Graph
    def add_face(self, face: bytes, /) -> None: ...

def make_probe(
    program: int,
    graph: Graph,
    compiled: CompiledGraph,
    parameters: Sequence[int],
    threads: int,
    choices: list[str],
    /,
) -> Probe: ...
def check_choices(probes: list[Probe], choices: list[str], /) -> None: ...
