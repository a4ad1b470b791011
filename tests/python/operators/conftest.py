import pytest

pytest.register_assert_rewrite("agreement", "outcomes")


def pytest_terminal_summary(terminalreporter):
    """Counts how far the entries of test_op_db.py got."""
    counts = {}
    for reports in terminalreporter.stats.values():
        for report in reports:
            if getattr(report, "when", "") == "call" and report.user_properties:
                facts = dict(report.user_properties)
                if "outcome" in facts:
                    counts.setdefault(facts["variant"], []).append(facts["outcome"])
    if counts:
        terminalreporter.section("PyTorch's operator tests")
    for variant, outcomes in sorted(counts.items()):
        native, fallback = outcomes.count("NATIVE"), outcomes.count("FALLBACK")
        terminalreporter.line(
            f"{variant:9} {native:4} compiled {fallback:4} with the fallback "
            f"{outcomes.count('NOT_CAPTURED'):3} not captured "
            f"{native / max(native + fallback, 1):7.1%} of those captured are compiled"
        )
