"""Packages and builders among other processes, threads, libraries and CPUs."""

import os
import platform
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opkiln
from support import require_module, require_tool, run_python, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

TWO_THREADS = {"OPKILN_NUM_THREADS": "2"}
CALL = "import numpy, out; print(out.scale(numpy.ones(1, 'float32'))[0])"
DOUBLES = """
    import numpy as np

    def doubles(scale):
        x = np.arange(1 << 22, dtype=np.float32)  # large enough for threads
        return bool((scale(x) == 2 * x).all())
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with scale.yaml, and the package `out` built from it."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "scale.yaml").write_text(scaling_spec(2))
    opkiln.build(folder / "scale.yaml", folder / "out")
    return folder


def test_four_processes_build_one_spec_at_once(spec, tmp_path):
    code = """
        import numpy, opkiln
        opkiln.build("scale.yaml", "out")
        import out
        x = numpy.ones(1, "float32")
        print(out.scale(x)[0], opkiln.load("scale.yaml").scale(x)[0])
    """
    env = {"OPKILN_CACHE_DIR": str(tmp_path / "empty cache")}
    with ThreadPoolExecutor(4) as pool:
        printed = list(pool.map(lambda _: run_python(code, cwd=tmp_path, env=env), range(4)))
    assert printed == ["2.0 2.0"] * 4


def test_threads_load_one_spec_at_once(spec):
    with ThreadPoolExecutor(3) as pool:
        [package] = set(pool.map(opkiln.load, [spec] * 3))
    assert package.scale(np.ones(1, np.float32)) == 2


def test_a_builder_killed_while_compiling_blocks_nothing(spec, tmp_path):
    opkiln.build(spec, tmp_path / "out")
    factor = 1000 + os.getpid()  # so that no cache holds its kernel
    spec.write_text(scaling_spec(factor))
    code = """
        import os, signal, opkiln
        from opkiln.build.toolchain import Toolchain

        def run_then_die(self, arguments, run=Toolchain.run):
            result = run(self, arguments)
            if arguments[-1].endswith("scale.0.c"):
                os.truncate(arguments[arguments.index("-o") + 1], 100)
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        Toolchain.run = run_then_die
        opkiln.build("scale.yaml", "out")
    """
    command = [sys.executable, "-c", f"if True:{code}"]
    killed = subprocess.run(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert killed.returncode == -signal.SIGKILL
    assert run_python(CALL, cwd=tmp_path) == "2.0"
    opkiln.build(spec, tmp_path / "out")
    assert float(run_python(CALL, cwd=tmp_path)) == factor


def test_a_threaded_op_runs_again_after_a_fork(home):
    code = f"""{DOUBLES}
    import os, signal
    from out import scale

    assert doubles(scale)
    if os.fork() == 0:
        signal.alarm(40)
        os._exit(0 if doubles(scale) else 1)
    print(os.wait()[1], doubles(scale))
    """
    assert run_python(code, cwd=home, env=TWO_THREADS) == "0 True"


def test_a_package_imported_after_a_fork_runs_too(home):
    """The parent's OpenMP threads are gone in the child, whichever library started them."""
    code = f"""{DOUBLES}
    import os, signal, opkiln
    from out import scale

    assert doubles(scale)
    if os.fork() == 0:
        signal.alarm(40)
        os._exit(0 if doubles(opkiln.load("scale.yaml", isa="generic").scale) else 1)
    print(os.wait()[1])
    """
    assert run_python(code, cwd=home, env=TWO_THREADS) == "0"


@pytest.mark.parametrize("imports", ["torch, out", "out, torch"])
def test_torch_may_be_imported_before_or_after(home, imports):
    require_module("torch")
    code = f"""{DOUBLES}
    import {imports}

    print(doubles(out.scale), int(torch.ones(1 << 22).sum()), doubles(out.scale))
    """
    assert run_python(code, cwd=home, env=TWO_THREADS) == f"True {1 << 22} True"


def test_ops_pickle_to_a_spawned_process(home):
    code = """
        import multiprocessing, numpy, opkiln, out
        from concurrent.futures import ProcessPoolExecutor

        loaded = opkiln.load("scale.yaml")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for op in (loaded.Scale(), loaded.scale, out.Scale(), out.scale):
                print(pool.submit(op, numpy.ones(1, "float32")).result()[0])
    """
    assert run_python(code, cwd=home).split() == ["2.0"] * 4


def test_loading_a_kernel_leaves_subnormals_alone(home):
    assert run_python(f"{CALL}; import sys; print(sys.float_info.min / 2 > 0)", cwd=home) == "2.0\nTrue"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other architectures have one instruction set")
def test_an_older_cpu_gets_an_import_error_or_the_portable_kernels(home):
    old_cpu = (require_tool("qemu-x86_64"), "-cpu", "Nehalem", sys.executable)
    opkiln.build(home / "scale.yaml", home / "newer", isa="avx2")
    opkiln.build(home / "scale.yaml", home / "portable", portable=True)
    code = """
        import numpy, portable
        print(portable.scale(numpy.ones(99, "float32")).sum())
        try:
            import newer
        except ImportError as error:
            print(error)
    """
    total, refusal = run_python(code, cwd=home, command=old_cpu).split("\n", 1)
    assert total == "198.0"
    assert "avx2" in refusal.lower()
    assert "CPU" in refusal
