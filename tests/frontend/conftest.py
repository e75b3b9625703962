import textwrap

import pytest

from opkiln.frontend import read_ops
from opkiln.spec.diagnostics import SpecError
from validators import check_program


def spec_text(header, body=None):
    """An op called `demo`, unless `header` names it."""
    text = textwrap.dedent(header).strip("\n") + "\n"
    if not text.startswith("op:"):
        text = "op: demo\n" + text
    if body is not None:
        text += "compute: |\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "  ") + "\n"
    return text


@pytest.fixture
def lower(tmp_path, monkeypatch):
    """Reads one op, and holds its programs against the rules of the IR."""
    monkeypatch.chdir(tmp_path)

    def lower(header, body=None):
        (tmp_path / "op.yaml").write_text(spec_text(header, body), encoding="utf-8")
        (op,) = read_ops(["op.yaml"])
        for program in op.programs:
            check_program(program)
        return op

    return lower


@pytest.fixture
def refusal(lower):
    def refusal(header, body=None):
        with pytest.raises(SpecError) as caught:
            lower(header, body)
        return caught.value

    return refusal


@pytest.fixture
def mistakes(refusal):
    """Each mistake as the underlined text and the message."""

    def mistakes(header, body=None):
        places = [(d.location, d.message) for d in refusal(header, body).diagnostics]
        return [(at.text[at.column - 1 :][: at.width], message) for at, message in places]

    return mistakes
