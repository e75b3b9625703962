"""A package on disk, in a fresh interpreter."""

import compileall
import os
import re
import subprocess
import sys

import pytest

from support import require_module, run_python, runtime_module, scaling_spec


def test_it_needs_only_numpy_and_cffis_back_end(built):
    (built / "kiln").rename(built / "renamed")
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["opkiln", "cffi", "yaml", "jinja2", "ml_dtypes"]))
        import renamed
        assert "add" not in vars(renamed)
        from renamed import *
        print(add(1, [2]), int([3.0]), Center()([1, 3]).mean)
    """
    assert run_python(code, cwd=built) == "[3] [3] 2.0"


def test_a_package_for_a_newer_cpu_says_what_is_missing(built):
    [entry] = built.glob("kiln/_ops_*/__init__.py")
    entry.write_text(re.sub(r'(\.so", )\[.*\]', r'\1["avx9000"]', entry.read_text()))
    code = """
        try:
            import kiln
        except ImportError as error:
            print(error)
    """
    assert run_python(code, cwd=built).startswith("kiln was built for a newer CPU: this one lacks avx9000.")


def test_free_threaded_python_is_refused(built):
    code = """
        import sys
        sys.abiflags = "t"
        try:
            import kiln
        except ImportError as error:
            print(error)
    """
    assert run_python(code, cwd=built) == "kiln does not support free-threaded Python"


def test_ops_outlive_a_rebuild_and_a_reload_brings_the_new_ones(tmp_path):
    (tmp_path / "old.yaml").write_text(scaling_spec(2) + "---\n" + scaling_spec(5, "unused"))
    (tmp_path / "new.yaml").write_text("doc: Changed.\n" + scaling_spec(3))
    code = """
        import importlib, opkiln, pickle
        opkiln.build("old.yaml", "kiln")
        import kiln
        old, pickled = kiln.scale, pickle.dumps([kiln.scale, kiln.Scale()])
        opkiln.build("new.yaml", "kiln")
        print(kiln.unused([1]))
        importlib.reload(kiln)
        print(old([1]), kiln.scale([1]), hasattr(kiln, "unused"))
        assert pickle.loads(pickled) == [kiln.scale, kiln.Scale()]
    """
    assert run_python(code, cwd=tmp_path) == "[5.]\n[2.] [3.] False"


def test_an_op_is_a_module_that_imports_by_itself_and_only_when_used(built):
    code = """
        import importlib, inspect, os, sys, kiln
        [ops] = (name for name in os.listdir("kiln") if name.startswith("_ops_"))
        module = importlib.import_module(f"kiln.{ops}.add")
        assert module.add is kiln.add and vars(module) is kiln.add.__globals__
        assert inspect.getsource(kiln.add).startswith("def add(")
        print([name.split(".")[2] for name in sys.modules if name.startswith(f"kiln.{ops}.")])
    """
    assert run_python(code, cwd=built) == "['add']"


def test_a_package_works_on_after_its_folder_has_gone(built):
    code = """
        import importlib, os, shutil, kiln
        shutil.rmtree("kiln")
        importlib.invalidate_caches()
        print(kiln.add(1, [2]), os.path.exists("kiln"))
    """
    assert run_python(code, cwd=built) == "[3] False"


def test_a_package_needs_no_sources(built):
    """As in a frozen application."""
    compileall.compile_dir(built / "kiln", legacy=True, quiet=1)
    for source in list(built.glob("kiln/**/*.py")):
        source.unlink()
    assert run_python("import kiln; print(kiln.add(1, [2]))", cwd=built) == "[3]"


def test_a_missing_module_is_reported_at_import(built):
    next(built.glob("kiln/_ops_*/add.py")).unlink()
    code = """
        try:
            import kiln
        except ImportError as error:
            print(error)
    """
    assert re.match(
        r"kiln cannot be loaded here, so build it again: .* has no add.py", run_python(code, cwd=built)
    )


def test_type_checkers_see_the_ops(built):
    require_module("mypy")
    (built / "use.py").write_text(
        "import kiln\n"
        "print(kiln.Center(gain=2.0).bind([1.0]).run().mean.shape)\n"
        "kiln.int([1.0], mode='sideways')\n"
        "kiln.missing\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "use.py"]
    report = subprocess.run(command, cwd=built, capture_output=True, text=True).stdout
    assert re.findall(r"^(\S+): error", report, re.MULTILINE) == ["use.py:3", "use.py:4"], report


@pytest.fixture
def threads(ops, monkeypatch):
    monkeypatch.delenv("OPKILN_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return runtime_module(ops, "threads")


def test_the_thread_limit(threads, monkeypatch):
    assert 1 <= threads.thread_limit() <= os.cpu_count()
    monkeypatch.setenv("OMP_NUM_THREADS", "7,2")
    assert threads.thread_limit() == 7
    monkeypatch.setenv("OPKILN_NUM_THREADS", "3")
    assert threads.thread_limit() == 3
    monkeypatch.setenv("OPKILN_NUM_THREADS", "many")
    with pytest.warns(RuntimeWarning, match="OPKILN_NUM_THREADS is ignored"):
        assert threads.thread_limit() == 7


def test_cgroup_quotas(threads, tmp_path):
    files = {
        "memberships": "4:memory:/job\n2:cpu,cpuacct:/job\n0::/outer/inner\n",
        "cpu/cpu.cfs_quota_us": "-1\n",
        "cpu/cpu.cfs_period_us": "100000\n",
        "cpu/job/cpu.cfs_quota_us": "500000\n",
        "cpu/job/cpu.cfs_period_us": "100000\n",
        "outer/cpu.max": "150000 100000\n",
        "outer/inner/cpu.max": "max 100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(threads.cgroup_quotas(str(tmp_path / "memberships"), str(tmp_path))) == [5, 2]


def test_binding_threads_to_cores_leaves_a_second_package_its_threads(write_spec):
    code = """
        import os, sys, numpy as np, opkiln
        *_, second = [opkiln.load(path) for path in sys.argv[1:]]
        before = set(os.listdir("/proc/self/task"))
        second.scale(np.ones(1 << 20, np.float32))
        print(len(set(os.listdir("/proc/self/task")) - before))
    """
    paths = [write_spec(scaling_spec(factor)) for factor in (2, 3)]
    unset = {"OMP_NUM_THREADS": "", "OPKILN_NUM_THREADS": ""}
    free, bound = (run_python(code, *paths, env={"OMP_PROC_BIND": on, **unset}) for on in ("false", "true"))
    assert bound == free
