import textwrap

import pytest

from opkiln.backends.cpu.schedule.pipeline import schedule
from opkiln.frontend import read_ops
from opkiln.loops.text import spell_ir
from opkiln.target.isa import AVX2


@pytest.fixture
def after(tmp_path):
    """`after(name, ports, body)` is the printed IR after that pass, in the first plan for AVX2.

    `ports` are such as `x[N] -> w[N] -> y[N]`: inputs, any workspaces, and outputs, of float32 by default.
    """

    def printed(name, ports, body, more=""):
        groups = [[_port(port) for port in group.split(";")] for group in ports.split("->")]
        keys = ("inputs", "workspaces", "outputs") if groups[2:] else ("inputs", "outputs")
        declared = "".join(f"{key}:\n{''.join(group)}" for key, group in zip(keys, groups, strict=True))
        path = tmp_path / "op.yaml"
        path.write_text(f"op: f\n{more}\n{declared}compute: |\n{textwrap.indent(_trimmed(body), '  ')}\n")
        (op,) = read_ops([path])
        texts = []
        schedule(op.programs[0], AVX2, lambda done, ir: texts.append(spell_ir(ir)) if done == name else None)
        return Printed(texts[0])

    return printed


class Printed(str):
    """Equal to the same lines at any indentation."""

    def __eq__(self, other):
        return str(self) == _trimmed(other)


def _trimmed(text):
    return textwrap.dedent(text).strip()


def _port(text):
    name, bracket, shape = text.strip().partition("[")
    return f"  {name}{bracket}{shape}\n" if ":" in name else f"  {name}: float32[{shape}\n"
