import textwrap

import pytest

from opkiln.frontend import read_ops
from opkiln.reference import evaluate


@pytest.fixture
def run(tmp_path):
    """`run(body, outputs, **inputs)` interprets a one-output op whose inputs are `name=(type, array)`."""

    def run(body, output, sections="", attrs=None, **inputs):
        declared = "".join(f"  {name}: {text}\n" for name, (text, _) in inputs.items())
        body = textwrap.indent(textwrap.dedent(body).strip(), "  ")
        path = tmp_path / "op.yaml"
        path.write_text(
            f"op: f\n{sections}\ninputs:\n{declared}outputs:\n  y: {output}\ncompute: |\n{body}\n"
        )
        [op] = read_ops([path])
        return evaluate(op.programs[0], {name: array for name, (_, array) in inputs.items()}, attrs).outputs[
            "y"
        ]

    return run
