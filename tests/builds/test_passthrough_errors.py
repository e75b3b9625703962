"""A compiler's or linker's error in a passthrough body points into the spec."""

import numpy as np
import pytest

import opkiln
from support import require_tool

SPEC = """\
op: shift
types:
  T: [float32, float64]
inputs:
  x: T[N]
outputs:
  y: T[N]
passthrough:
  - language: c
    libraries: [m]
    preamble: |
      #include <math.h>
      static int offset(void) { return 1; }
    function: |
      for (int64_t i = 0; i < N; i++)
          y[i] = x[i] + offset();
      return 0;
"""


@pytest.fixture
def mistakes(tmp_path):
    def load_with(old, new):
        path = tmp_path / "mes opérations.yaml"
        path.write_text(SPEC.replace(old, new))
        with pytest.raises(opkiln.SpecError) as caught:
            opkiln.load(path)
        assert {diagnostic.location.file for diagnostic in caught.value.diagnostics} == {str(path)}
        return caught.value.diagnostics

    return load_with


def underlined(diagnostic):
    place = diagnostic.location
    return place.line, place.text[place.column - 1 :][: place.width]


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_an_error_in_the_body_is_reported_once_for_all_dtypes(mistakes, monkeypatch, cc):
    monkeypatch.setenv("CC", require_tool(cc))
    [mistake] = mistakes("x[i] +", "xs[i] +")
    assert underlined(mistake) == (16, "xs")
    assert mistake.location.text == "          y[i] = xs[i] + offset();"
    assert "undeclared" in mistake.message


@pytest.mark.parametrize(
    ("old", "new", "place", "message"),
    [
        ("return 1;", "return one;", (13, "one"), "undeclared"),
        ("+ offset()", "+ ofset()", (16, "ofset"), "ofset"),
        ("<math.h>", "<no_such_header.h>", (12, "<"), "no_such_header.h"),
        ("[m]", "[m, no_such_library]", (10, "no_such_library"), "cannot find the library"),
        (
            "static int offset(void) { return 1; }",
            "int offset(void);",
            (16, "offset"),
            "cannot find `offset`",
        ),
    ],
)
def test_the_caret_is_under_the_cause(mistakes, old, new, place, message):
    [mistake] = mistakes(old, new)
    assert underlined(mistake) == place
    assert message in mistake.message


def test_a_missing_brace_is_the_specs_mistake(mistakes):
    assert all(15 <= mistake.location.line <= 17 for mistake in mistakes("i++)", "i++) {"))


def test_an_error_in_a_header_is_put_at_its_include(mistakes, tmp_path):
    (tmp_path / "mine.h").write_text("\nint broken = nothing;\n")
    [mistake] = mistakes("<math.h>", f'"{tmp_path}/mine.h"')
    assert mistake.location.line == 12
    assert "mine.h:2" in mistake.message


def test_editing_a_header_beside_the_spec_rebuilds(tmp_path):
    path = tmp_path / "shift.yaml"
    path.write_text(SPEC.replace("<math.h>", '"mine.h"').replace("return 1;", "return OFFSET;"))
    for offset in (3, 4):
        (tmp_path / "mine.h").write_text(f"#define OFFSET {offset}\n")
        assert opkiln.load(path).shift(np.zeros(1)) == offset
