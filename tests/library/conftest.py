import importlib

import pytest

from support import require_module


@pytest.fixture(scope="session")
def torch():
    """The reference for many ops. It is optional outside CI."""
    require_module("torch")
    return importlib.import_module("torch")


@pytest.fixture(scope="session")
def F(torch):
    return torch.nn.functional
