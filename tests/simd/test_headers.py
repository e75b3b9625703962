"""Every header compiles, also for instruction sets that this CPU lacks."""

import pytest

from opkiln.emit.simd import simd_sources, vectors
from opkiln.target.isa import AVX2
from simd.cases import header_of
from simd.machine import Machine, targets, types_for


@pytest.mark.parametrize("target", targets(), ids=str)
def test_all_headers_compile_together(target, tmp_path):
    headers = ["simd/scalar.h", *map(header_of, vectors(target.isa.vector_bytes))]
    includes = "".join(f'#include "{header}"\n' for header in headers)
    target.compile(tmp_path, headers, includes + "int M_PI; /* clashes with math.h */\n", "-fsyntax-only")


@pytest.mark.parametrize("target", [target for target in targets() if not target.runs_here], ids=str)
def test_the_harness_builds_where_it_cannot_run(target, tmp_path):
    Machine(target, tmp_path, types_for(target.isa))
    assert (tmp_path / "harness").exists()


def test_a_header_brings_only_what_it_includes():
    files = simd_sources(AVX2, ["simd/f32x8_math.h"]).files
    assert list(files) == ["simd/f32x8.h", "simd/f32x8_math.h", "simd/i32x8.h", "simd/types.h"]


@pytest.mark.parametrize("header", ["simd/f32x16.h", "simd/i32x8_math.h", "simd/f32x3.h", "f32x8.h"])
def test_a_header_that_does_not_exist_is_refused(header):
    with pytest.raises(ValueError, match="avx2 has no header"):
        simd_sources(AVX2, [header])
