"""The standard library's C: free of warnings, and the same in every process."""

import re
import subprocess
from pathlib import Path

import pytest

from opkiln.build.toolchain import KERNEL_FLAGS, host_set
from support import ROOT, SPECS, require_openmp, run_python
from targets.sample import STRICT

GENERATE = """
    import pathlib, sys
    from targets.generate import write_sample
    write_sample(*map(pathlib.Path, sys.argv[1:]))
"""

# Clang refuses some constructs only once it generates code, which it does quickly without its optimiser.
QUICK = {"gcc": ["-fsyntax-only"], "clang": ["-O0", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]}


def generate(folder, hash_seed):
    run_python(GENERATE, SPECS, folder, cwd=ROOT / "tests", env={"PYTHONHASHSEED": hash_seed})
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.[ch]")}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("sources"), "1")


@pytest.mark.parametrize(
    ("compiler", "stride"), [("gcc", 1), ("clang", 4), pytest.param("clang", 1, marks=pytest.mark.exhaustive)]
)
def test_no_file_draws_a_warning(library, sources, tmp_path, compiler, stride):
    command = [require_openmp(compiler), *KERNEL_FLAGS, *host_set().flags, *STRICT, *QUICK[compiler]]
    built = Path(library.__file__).parent / "src" / host_set().name
    firsts = [path for path in built.rglob("*.c") if not re.search(r"\.[1-9]\d*\.c$", path.name)]
    gradients = list(sources.glob("kernels/*_grad*.c"))
    assert len(firsts) > len(list(SPECS.rglob("*.yaml"))) and gradients
    for folder, arguments in (
        (built, ["-fopenmp", *sorted(firsts)[::stride]]),
        (sources, ["-fopenmp", *gradients]),
        (built, built.glob("runtime/*.c")),
    ):
        result = subprocess.run(
            [*command, f"-I{folder}", *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr[:6000]


def test_the_bytes_do_not_depend_on_the_hash_seed(sources, tmp_path):
    first, second = contents(sources), contents(generate(tmp_path, "2"))
    assert first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []
