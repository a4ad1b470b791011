"""src/passes/bounds/taylor_bounds.h says what these graphs take and give."""

from firesteel._core import Graph

MOST_DEGREE: int

def transform(
    function: Graph, degree: int, widens_at_kinks: bool, covers_rounding: bool, /
) -> Graph: ...
def evaluator(variables: int, outputs: int, degree: int, /) -> Graph: ...
