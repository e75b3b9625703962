"""`build --emit c`: programs in C, built by make alone."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opkiln
from support import require_tool, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

HERE = Path(__file__).parent
TABLE = np.arange(150, dtype=np.float32).reshape(50, 3)

ON_A_DEVICE = r"""
#include <stdio.h>
#include "kernels.h"
int main(void)
{
    float x[3] = {1, 2, 3}, y[3];
    scale_params params = {.N = 3, .device = "opencl:0"};
    if (scale_run(&params, x, y, NULL, 0)) return puts(opkiln_error());
    printf("%g %g %g", y[0], y[1], y[2]);
    return 0;
}
"""


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make(folder, *targets):
    run(require_tool("make"), "--silent", "-C", folder, "CFLAGS=-O1 -Wall -Wextra -Werror", *targets)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The specs are gone and the sources have moved before make runs, so they must stand alone."""
    home = tmp_path_factory.mktemp("standalone")
    specs = home / "specs"
    specs.mkdir()
    shutil.copy(HERE / "standalone.yaml", specs)
    (specs / "negate.h").write_text("#define NEGATE(x) (-(x))\n")
    np.save(specs / "table.npy", TABLE)
    opkiln.build(specs, home / "first", emit="c")
    shutil.rmtree(specs)
    moved = (home / "first").rename(home / "mes noyaux")
    shutil.copy(HERE / "standalone.c", moved / "program.c")
    make(moved, "all", "program")
    return moved


@pytest.fixture(scope="module")
def printed(folder):
    return dict(line.split(": ", 1) for line in run(folder / "program", folder).splitlines())


def test_an_op_takes_its_attrs_choices_and_optional_inputs(printed):
    assert printed["defaults"] == "12.5 14.5 16.5 18.5"
    assert printed["chosen"] == "98 196 94 192"
    assert printed["float64"] == "2"


def test_an_op_updates_an_input_and_reports_its_final_size(printed):
    assert printed["kept"] == "2 of 5, 3 6, call 8"


def test_a_graph_runs_on_its_weights_in_the_callers_scratch(printed):
    np.testing.assert_array_equal(
        np.array(printed["score"].split(), float), -TABLE[[0, 49, 7]] @ [1, 10, 100]
    )


def test_mistakes_get_a_status_and_a_message(printed):
    assert printed["overlap"] == "error 1, affine: 'y' is written, so it must not overlap 'new'"
    assert printed["null"] == "error 1, affine: 'x' is NULL"
    assert printed["device"] == "error 4, affine: this library was not built for cuda"
    assert printed["choice"].startswith("error 1, affine: 'sign' must be one of")
    assert printed["size"] == "error 1, affine: D must be at least 0, but is -1"
    assert printed["unopened"] == "error 4, score: its weights are not mapped: call opkiln_open first"
    assert (printed["nowhere"], printed["short"], printed["index"]) == ("4", "3", "2")


def test_nothing_mentions_python_and_the_header_suits_cpp(folder):
    assert not [path for path in folder.rglob("*.[ch]") if "Python.h" in path.read_text()]
    assert not list(folder.rglob("*.py"))
    run(require_tool("clang"), "-x", "c++", "-fsyntax-only", "-Wall", "-Werror", folder / "kernels.h")
    assert "score_run" in run("nm", "-D", "--defined-only", folder / "libkernels.so")


def test_a_program_runs_on_a_device(tmp_path, opencl):
    require_tool("nvcc")
    (tmp_path / "scale.yaml").write_text(scaling_spec(2))
    opkiln.build(tmp_path / "scale.yaml", tmp_path / "out", emit="c", devices=["cuda", opencl])
    (tmp_path / "out/program.c").write_text(ON_A_DEVICE)
    make(tmp_path / "out", "program")
    assert run(tmp_path / "out/program") == "2 4 6"


COMPLEX_SPEC = """
op: turn
inputs: {z: "complex128[N]", offset: {type: "complex128[]", default: 0}}
outputs: {y: "complex128[N]"}
compute: |
  y[i] = 1j * z[i] + offset
"""
ON_COMPLEX = r"""
#include <stdio.h>
#include "kernels.h"
int main(void)
{
    opkiln_complex128 z[2] = {{1, 2}, {3, 4}}, y[2];
    if (turn_run(&(turn_params){.N = 2}, z, NULL, y, NULL, 0)) return puts(opkiln_error());
    printf("%g %g %g %g", y[0].real, y[0].imag, y[1].real, y[1].imag);
    return 0;
}
"""


def test_a_program_passes_complex_arrays(tmp_path):
    (tmp_path / "turn.yaml").write_text(COMPLEX_SPEC)
    opkiln.build(tmp_path / "turn.yaml", tmp_path / "out", emit="c")
    (tmp_path / "out/program.c").write_text(ON_COMPLEX)
    make(tmp_path / "out", "program")
    assert run(tmp_path / "out/program") == "-2 1 -4 3"
