from pathlib import Path

import pytest
import yaml

from opkiln.spec import loader, read_specs


@pytest.fixture(params=["libyaml", "python"])
def read(request, tmp_path, monkeypatch):
    """Reads text or bytes as op.yaml, once with each of PyYAML's parsers."""
    if request.param == "python":
        monkeypatch.setattr(loader, "EventParser", yaml.BaseLoader)
    monkeypatch.chdir(tmp_path)

    def read(content):
        Path("op.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_specs(["op.yaml"])

    return read


@pytest.fixture
def read_op(read):
    def read_op(content):
        specs = read(content)
        assert specs.diagnostics == ()
        (op,) = specs.ops
        return op

    return read_op


@pytest.fixture
def mistakes(read):
    """Each diagnostic as `line:column [underlined text] message | fix`."""

    def brief(diagnostic):
        at = diagnostic.location
        underlined = at.text[at.column - 1 :][: at.width]
        return f"{at.line}:{at.column} [{underlined}] {diagnostic.message} | {diagnostic.fix}"

    return lambda content: [brief(diagnostic) for diagnostic in read(content).diagnostics]
