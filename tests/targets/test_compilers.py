"""The sample's packages, from both compilers and for each instruction set of this machine's architecture."""

import pytest

import opkiln
from opkiln.build.toolchain import architecture_sets, host_set
from opkiln.target.isa import AVX512
from support import quick_compiler, require_tool
from targets.sample import SAMPLE, STRICT

LESSER_SETS = [isa for isa in architecture_sets() if set(isa.features) < set(host_set().features)]
BUILDS = [("gcc", host_set()), ("clang", host_set())]
BUILDS += [pytest.param("gcc", isa, marks=pytest.mark.exhaustive) for isa in LESSER_SETS]
SMALL_SAMPLE = ["bias_gelu", "rms_norm", "sparse_lengths_sum", "nearest_centroid"]


def use_compiler(monkeypatch, name):
    """With warnings as errors, for those that only the optimiser finds."""
    monkeypatch.setenv("CC", " ".join([require_tool(name), *STRICT]))


@pytest.mark.parametrize(("compiler", "isa"), BUILDS, ids=lambda value: getattr(value, "name", value))
def test_the_kernels_agree_with_the_reference(sample_specs, exam_for, monkeypatch, compiler, isa):
    use_compiler(monkeypatch, compiler)
    package = opkiln.load(sample_specs, isa=isa.name)
    for name in SAMPLE:
        exam_for(name).hold(getattr(package, name))


@pytest.mark.parametrize("isa", LESSER_SETS, ids=lambda isa: isa.name)
def test_lesser_instruction_sets_agree_unoptimised(sample_specs, exam_for, isa):
    with quick_compiler():
        package = opkiln.load(sample_specs, isa=isa.name)
    for name in SAMPLE:
        exam_for(name).hold(getattr(package, name))


def test_a_portable_package_agrees_too(sample_specs, exam_for, monkeypatch):
    use_compiler(monkeypatch, "gcc")
    package = opkiln.load(sample_specs, ops=SMALL_SAMPLE, portable=True)
    for name in SMALL_SAMPLE:
        exam_for(name).hold(getattr(package, name))


@pytest.mark.skipif(AVX512 not in architecture_sets(), reason="AVX-512 is for x86")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_avx512_builds_on_any_x86(sample_specs, tmp_path, monkeypatch, compiler):
    use_compiler(monkeypatch, compiler)
    built = opkiln.build(sample_specs, tmp_path / "wide", ops=SMALL_SAMPLE, isa="avx512")
    assert (set(built.ops), built.isas) == (set(SMALL_SAMPLE), ("avx512",))
    assert len(list(built.folder.glob("lib/kernels-avx512-*.so"))) == 1
