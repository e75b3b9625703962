"""Helpers for tests in every area."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SPECS = ROOT / "specs"


def missing(what):
    """Skips the test, except in CI, which must have everything."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing, and CI must run every test")
    pytest.skip(f"{what} is missing")


def require_tool(name):
    """The path of a program that the test needs."""
    return shutil.which(name) or missing(name)
