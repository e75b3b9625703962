import pytest

from opkiln.build.toolchain import Toolchain
from support import scaling_spec


@pytest.fixture
def spec(tmp_path):
    """A file with the op `scale`, which doubles."""
    path = tmp_path / "scale.yaml"
    path.write_text(scaling_spec(2))
    return path


@pytest.fixture
def compiled(monkeypatch):
    """The names of the C files that the compiler is run on from now on."""
    names = []
    run = Toolchain.run

    def spy(self, arguments):
        names.extend(argument.rpartition("/")[2] for argument in arguments if argument.endswith(".c"))
        return run(self, arguments)

    monkeypatch.setattr(Toolchain, "run", spy)
    return names
