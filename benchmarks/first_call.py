"""The wait for the first result, each time in a fresh process with empty caches."""

from benchmarks import fresh_process, models
from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import FROZEN, INDUCTOR_FROZEN, compile_with, require_agreement

COLUMNS = (
    Column(INDUCTOR_FROZEN, "Inductor frozen"),
    Column(FROZEN, "Firesteel frozen"),
    Column("speedup", "vs Inductor", RATIO, averaged=True),
    Column("compile_seconds", "our compiling", "{:.2f}"),
    Column("prepare_seconds", "our packing", "{:.2f}"),
    Column("own_seconds", "our share", "{:.2f}"),
)


def run(request: Request) -> Rows:
    request = request.among(models.MODELS, (INDUCTOR_FROZEN, FROZEN))
    rows = ((name, _measure(name, request)) for name in request.models)
    return tabulate("First call, seconds", COLUMNS, rows)


def _measure(name: str, request: Request) -> Row:
    row: Row = {}
    for compiler in request.compilers:
        row |= fresh_process.measure_in(__name__, name, compiler)
    add_ratio(row, "speedup", INDUCTOR_FROZEN, FROZEN)
    return row


def _in_this_process(name: str, compiler: str) -> Row:
    workload = models.load(name)
    expected = workload.run()
    compiled = compile_with(compiler, workload)
    require_agreement(f"{compiler} on {name}", compiled.outputs, expected)
    row = {compiler: compiled.first_call_seconds}
    if compiler != INDUCTOR_FROZEN:
        import firesteel

        ours = firesteel.statistics()
        row["compile_seconds"] = ours.compile_seconds
        row["prepare_seconds"] = ours.prepare_seconds
        row["own_seconds"] = ours.compile_seconds + ours.prepare_seconds
        row |= {f"stage {stage}": seconds for stage, seconds in ours.stage_seconds.items()}
    return row


if __name__ == "__main__":
    fresh_process.serve(_in_this_process)
