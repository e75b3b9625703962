import numpy as np
import pytest

from simd.machine import Machine, targets, types_for


@pytest.fixture(scope="session", params=[target for target in targets() if target.runs_here], ids=str)
def machine(request, tmp_path_factory):
    machine = Machine(request.param, tmp_path_factory.mktemp("simd"), types_for(request.param.isa))
    yield machine
    machine.close()


@pytest.fixture(autouse=True)
def quiet_references():
    with np.errstate(all="ignore"):
        yield
