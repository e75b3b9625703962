"""The test suite's own set-up."""

import ast
import sys
from importlib.metadata import packages_distributions

import pytest

from support import ROOT, require_c_library, require_module


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_nothing_in_tests_has_the_name_of_a_package():
    """`tests/` is on the import path, where a folder stands in for a package that is not installed."""
    folders = ("codegen/opkiln/onnx", "codegen/opkiln/cluster", "templates/runtime", "benchmarks", "examples")
    used = {
        name for folder in folders for path in (ROOT / folder).rglob("*.py") for name in imported_names(path)
    }
    taken = used | {
        *sys.stdlib_module_names,
        *packages_distributions(),
        *(path.stem for path in ROOT.iterdir()),
    }
    ours = {
        path.stem for path in (ROOT / "tests").iterdir() if path.suffix == ".py" or any(path.glob("*.py"))
    }
    assert "onnx" in used
    assert ours & taken <= {"docs"}  # the folder at the top holds no Python


def test_a_missing_package_skips_with_advice_and_fails_in_ci(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setenv("CI", "")
    with pytest.raises(pytest.skip.Exception, match="torch is missing: make test-all"):
        require_module("torch")
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="torch is missing"):
        require_module("torch")


def test_a_compiler_without_its_targets_headers_is_skipped(monkeypatch):
    monkeypatch.setenv("CI", "")
    with pytest.raises(pytest.skip.Exception, match="libc6-dev-arm64-cross"):
        require_c_library(("cc", "-nostdinc"))


def test_skips_are_summed_up_and_can_be_run_alone(pytester, monkeypatch):
    pytester.makepyfile(
        """
        import os, pytest
        def test_plain(): pass
        @pytest.mark.parametrize("n", [1, 2])
        def test_needy(n): os.environ.get("HAS_IT") or pytest.skip("it is missing: get it")
        """
    )
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.runpytest("-p", "outcomes").stdout.fnmatch_lines(
        ["*= skipped =*", "    2  it is missing: get it"]
    )
    monkeypatch.setenv("HAS_IT", "1")
    pytester.runpytest("-p", "outcomes", "--remaining").assert_outcomes(passed=2, deselected=1)
