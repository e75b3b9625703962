"""A pytest plugin: it says what a run skipped and how to get it, and can run only what is left to pass."""

from collections import Counter

import pytest

_PASSED = "opkiln/passed"


def pytest_addoption(parser):
    parser.addoption("--remaining", action="store_true", help="leave out the tests that the last run passed")


@pytest.hookimpl(trylast=True)  # after xdist has added its groups to the ids
def pytest_collection_modifyitems(config, items):
    if config.option.remaining:
        passed = set(config.cache.get(_PASSED, []))
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    stats = terminalreporter.stats
    if hasattr(config, "cache") and not config.option.remaining:
        config.cache.set(_PASSED, [report.nodeid for report in stats.get("passed", [])])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in stats.get("skipped", []))
    if reasons:
        terminalreporter.section("skipped")
        for reason, count in reasons.most_common():
            terminalreporter.line(f"{count:5}  {reason}")
