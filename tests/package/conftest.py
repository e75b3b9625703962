from pathlib import Path

import pytest

import opkiln

SPEC = Path(__file__).with_name("ops.yaml")


@pytest.fixture(scope="session")
def ops():
    return opkiln.load(SPEC)


@pytest.fixture
def built(tmp_path):
    """A folder that holds the same ops as the package `kiln`."""
    opkiln.build(SPEC, tmp_path / "kiln")
    return tmp_path
