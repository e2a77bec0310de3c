"""Runs every test suite, and counts the results."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from devtools.environments import all_variables
from devtools.workspace import BUILD, call, core_count

# Each worker holds PyTorch and starts several ranks.
MOST_WORKERS = 8


def count_results(report: Path) -> str:
    if not report.exists():
        return "did not run"
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            counts["failed"] += 1
        else:
            counts["skipped" if "skipped" in tags else "passed"] += 1
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))


def run_tests() -> bool:
    """Runs the later suites even if an earlier one fails, so that one run shows everything."""
    variables = all_variables()
    workers = min(core_count(), MOST_WORKERS)
    ctest = ["ctest", "--test-dir", BUILD, "--output-on-failure", "--no-tests=error"]
    suites = {
        "ctest": [*ctest, "--parallel", workers, "--output-junit"],
        "pytest": ["python", "-m", "pytest", "--numprocesses", workers, "--junit-xml"],
    }
    summary, passed = [], True
    for name, command in suites.items():
        report = BUILD / f"{name}-results.xml"
        report.unlink(missing_ok=True)
        passed &= call([*command, report], variables) == 0
        summary.append(f"{name:>6}: {count_results(report)}")
    print("", *summary, "All tests passed." if passed else "Some tests FAILED.", sep="\n")
    return passed
