"""`opkiln.loads` and the `%%opkiln` cell magic."""

import textwrap

import numpy as np
import pytest

import opkiln
from support import require_module, run_python, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

X = np.float32([1, 2])


def test_each_text_gives_its_own_package(compiled):
    double, triple = (opkiln.loads(scaling_spec(factor)) for factor in (2, 3))
    assert (double.scale(X).tolist(), triple.scale(X).tolist()) == ([2, 4], [3, 6])
    compiled.clear()
    assert opkiln.loads(scaling_spec(2)) is double
    assert not compiled


def test_an_indented_graph_with_options_and_weights_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("offset.npy", np.float32([10, 20]))
    graph = """---
graph: shift
inputs: {x: "float32[2]"}
constants: {offset: {type: "float32[2]", file: offset.npy}}
nodes:
  scaled: {op: scale, inputs: {x: x}}
  shifted: {op: add, inputs: {a: scaled, b: offset}}
outputs: {y: shifted}
"""
    package = opkiln.loads(textwrap.indent(scaling_spec(2) + graph, "    "), gradients=True)
    assert package.shift(X).tolist() == [12, 24]
    assert package.scale_grad(X, X).d_x.tolist() == [2, 4]


def test_a_mistake_keeps_its_caret():
    with pytest.raises(opkiln.SpecError) as caught:
        opkiln.loads(scaling_spec("two"))
    assert str(caught.value).splitlines()[:3] == [
        "<string>:7:10: unknown name `two`",
        "      y[i] = two * x[i]",
        "             ^^^",
    ]


def test_the_cell_magic(tmp_path):
    require_module("IPython")
    code = """
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        shell, sys.stderr = InteractiveShell.instance(), sys.stdout
        shell.run_cell("%load_ext opkiln")
        shell.run_cell("%%opkiln ops='scale', place={}\\n" + sys.argv[1])
        shell.run_cell("print(scale([1.0]), Scale()([2.0]))")
        print(shell.run_cell("%%opkiln\\n" + sys.argv[2]).success)
    """
    lines = run_python(
        code, scaling_spec(2), scaling_spec("two"), env={"IPYTHONDIR": str(tmp_path)}
    ).splitlines()
    assert lines[0] == "[2.] [4.]"
    assert lines[2:5] == ["<cell>:8:10: unknown name `two`", "      y[i] = two * x[i]", "             ^^^"]
    assert lines[-1] == "False"
