"""The standard library's C: free of warnings, and the same in every process."""

import subprocess

import pytest

from opkiln.build.toolchain import KERNEL_FLAGS, host_set
from support import ROOT, SPECS, require_openmp, run_python
from targets.sample import STRICT

GENERATE = """
    import pathlib, sys
    from targets.generate import write_library
    write_library(*map(pathlib.Path, sys.argv[1:]))
"""

# Clang refuses some constructs only once it generates code, which it does quickly without its optimiser.
QUICK = {"gcc": ["-fsyntax-only"], "clang": ["-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]}


def generate(folder, hash_seed):
    run_python(GENERATE, SPECS, folder, cwd=ROOT / "tests", env={"PYTHONHASHSEED": hash_seed})
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.[ch]")}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("sources"), "1")


@pytest.mark.parametrize("compiler", QUICK)
def test_no_file_draws_a_warning(sources, tmp_path, compiler):
    command = [require_openmp(compiler), *KERNEL_FLAGS, *host_set().flags, *STRICT, *QUICK[compiler]]
    everything, runtime = sorted(sources.rglob("*.c")), sorted(sources.glob("runtime/*.c"))
    assert len(everything) > len(list(SPECS.rglob("*.yaml")))
    for arguments in (["-fopenmp", *everything], runtime):
        result = subprocess.run(
            [*command, f"-I{sources}", *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr[:6000]


def test_the_bytes_do_not_depend_on_the_hash_seed(sources, tmp_path):
    first, second = contents(sources), contents(generate(tmp_path, "2"))
    assert first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []
