import importlib
import textwrap

import pytest

from opkiln.graph.reading import read_all
from support import require_module


@pytest.fixture(scope="session")
def torch():
    require_module("torch")
    return importlib.import_module("torch")


@pytest.fixture(scope="session")
def read(write_spec):
    """`read(text)` gives the ops and graphs of the YAML, in its order."""
    return lambda text: read_all([write_spec(text)])


@pytest.fixture
def op(read):
    def make(body, inputs="x: T[N]", outputs="y: T[N]", more="", dtypes="float64"):
        def mapping(ports):
            return "".join(f"\n  {port.strip()}" for port in ports.split(";"))

        text = f"op: sample\ntypes:\n  T: [{dtypes}]\n"
        text += f"inputs:{mapping(inputs)}\noutputs:{mapping(outputs)}\n{more}\n"
        return read(f"{text}compute: |\n{textwrap.indent(textwrap.dedent(body).strip(), '  ')}\n")[0]

    return make
