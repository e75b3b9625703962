import importlib

import pytest

from sampled_library import built_once
from support import SPECS, require_module


@pytest.fixture(params=["sampled", pytest.param("whole", marks=pytest.mark.exhaustive)])
def specs(request, sampled_specs):
    return SPECS if request.node.get_closest_marker("exhaustive") else sampled_specs


@pytest.fixture
def library(specs):
    return built_once(specs)


@pytest.fixture(scope="session")
def torch():
    """The reference for many ops. It is optional outside CI."""
    require_module("torch")
    return importlib.import_module("torch")


@pytest.fixture(scope="session")
def F(torch):
    return torch.nn.functional
