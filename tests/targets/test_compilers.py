"""The sample's packages, from both compilers and for each instruction set of this machine's architecture."""

import pytest

import opkiln
from opkiln.build.toolchain import architecture_sets, host_set
from opkiln.target.isa import AVX512
from support import require_tool
from targets.sample import SAMPLE, STRICT

# A portable package runs the best kernels that the CPU has, AVX-512 included.
BUILDS = {
    "gcc-portable": ("gcc", {"portable": True}),
    "gcc-generic": ("gcc", {"isa": "generic"}),
    "clang": ("clang", {}),
}
if host_set() is AVX512:
    BUILDS["gcc-avx2"] = ("gcc", {"isa": "avx2"})


def use_compiler(monkeypatch, name):
    """With warnings as errors, for those that only the optimiser finds."""
    monkeypatch.setenv("CC", " ".join([require_tool(name), *STRICT]))


@pytest.mark.parametrize("build", BUILDS)
def test_the_kernels_agree_with_the_reference(sample_specs, exam_for, monkeypatch, build):
    compiler, options = BUILDS[build]
    use_compiler(monkeypatch, compiler)
    package = opkiln.load(sample_specs, **options)
    for name in SAMPLE:
        exam_for(name).hold(getattr(package, name))


@pytest.mark.skipif(AVX512 not in architecture_sets(), reason="AVX-512 is for x86")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_avx512_builds_on_any_x86(sample_specs, tmp_path, monkeypatch, compiler):
    use_compiler(monkeypatch, compiler)
    built = opkiln.build(sample_specs, tmp_path / "wide", isa="avx512")
    assert (set(built.ops), built.isas) == (set(SAMPLE), ("avx512",))
    assert len(list(built.folder.glob("lib/kernels-avx512-*.so"))) == 1
