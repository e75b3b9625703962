"""`opkiln.load` and `opkiln.build`: what is rebuilt, what is refused, and what survives."""

import inspect
import os
import pickle
import shutil
import sysconfig

import numpy as np
import pytest

import opkiln
from opkiln.backends import cpu
from opkiln.build.toolchain import architecture_sets
from opkiln.emit.sources import Sources
from opkiln.errors import BuildWarning
from support import require_tool, run_python, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

X = np.arange(37, dtype=np.float32)
CALL = "import numpy, out; print(out.scale(numpy.ones(1, 'float32'))[0])"


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_build_is_a_function_as_well_as_a_package():
    import opkiln.build.cache

    assert list(inspect.signature(opkiln.build).parameters)[:2] == ["specs", "output"]
    assert pickle.loads(pickle.dumps(opkiln.build)) is opkiln.build
    with pytest.raises(opkiln.BuildError, match="no specs"):
        opkiln.build([], "unused")


def test_an_edited_spec_loads_beside_the_old_one(spec):
    old = opkiln.load(spec)
    assert opkiln.load(spec) is old
    spec.write_text(scaling_spec(3))
    new = opkiln.load(spec)
    np.testing.assert_array_equal(new.scale(X), 3 * X)
    np.testing.assert_array_equal(old.scale(X), 2 * X)


def test_a_rebuild_compiles_only_what_changed_and_never_reuses_a_path(spec, tmp_path, compiled):
    other = tmp_path / "other.yaml"
    other.write_text(scaling_spec(5, "other"))
    out = tmp_path / "out"
    assert opkiln.build([spec, other], out).ops == ("scale", "other")
    [before] = out.glob("lib/kernels-*")
    compiled.clear()
    assert not opkiln.build([spec, other], out).changed
    spec.write_text(scaling_spec(7))
    assert opkiln.build([spec, other], out).changed
    assert [name for name in compiled if "other" in name or "binding" in name] == []
    [after] = out.glob("lib/kernels-*")
    assert after != before
    assert run_python(CALL, cwd=tmp_path) == "7.0"


def test_a_cached_build_imports_none_of_the_generator(spec, tmp_path):
    opkiln.load(spec)
    code = """
        import subprocess, sys, opkiln
        subprocess.Popen = None
        opkiln.build(sys.argv[1], sys.argv[2])
        opkiln.load(sys.argv[1])
        print({"yaml", "jinja2", "jsonschema", "cffi", "pycparser", "rich", "opkiln.ir"} & set(sys.modules))
    """
    assert run_python(code, spec, tmp_path / "out") == "set()"


def test_a_folder_of_specs_is_watched_for_new_files(spec, tmp_path):
    assert not hasattr(opkiln.load(tmp_path), "other")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/other.yml").write_text(scaling_spec(5, "other"))
    np.testing.assert_array_equal(opkiln.load(tmp_path).other(X), 5 * X)
    assert not hasattr(opkiln.load(tmp_path, ops=["other"]), "scale")


def test_a_partly_deleted_package_is_restored(spec, tmp_path):
    out = tmp_path / "out"
    opkiln.build(spec, out)
    whole = snapshot(out)
    assert any(path.parts[0] == "src" and path.name == "scale.0.c" for path in whole)
    shutil.rmtree(out / "lib")
    (out / "__init__.py").write_text("")
    opkiln.build(spec, out)
    assert snapshot(out) == whole


def test_a_failed_build_leaves_the_last_good_package(spec, tmp_path):
    out = tmp_path / "out"
    opkiln.build(spec, out)
    whole = snapshot(out)
    spec.write_text(scaling_spec("undefined_name"))
    with pytest.raises(opkiln.SpecError, match="undefined_name"):
        opkiln.build(spec, out)
    assert snapshot(out) == whole


def test_generated_c_that_does_not_compile_is_called_a_bug(spec, monkeypatch):
    monkeypatch.setattr(
        cpu, "kernel_sources", lambda op, isa: Sources({"kernels/scale.0.c": "int x = oops;"})
    )
    with pytest.raises(opkiln.BuildError, match=r"(?s)kernels/scale\.0\.c:1:9.*oops.*a bug in opkiln"):
        opkiln.load(spec)


def test_paths_may_hold_spaces_and_accents(tmp_path):
    home = tmp_path / "données d'été #1"
    (home / "tmp").mkdir(parents=True)
    (home / "mes ops.yaml").write_text(scaling_spec(2))
    code = f"import opkiln, sys; opkiln.build(sys.argv[1], 'out'); {CALL}"
    env = {"OPKILN_CACHE_DIR": str(home / "le cache"), "TMPDIR": str(home / "tmp")}
    assert run_python(code, home / "mes ops.yaml", cwd=home, env=env) == "2.0"
    assert not list((home / "tmp").iterdir())


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe.yaml")
    with pytest.raises(opkiln.SpecError, match=r"pipe\.yaml"):
        opkiln.load(tmp_path / "pipe.yaml")


def test_no_compiler_is_one_line(spec, tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(opkiln.BuildError, match=r"\Ano C compiler was found: install gcc or clang.*\Z"):
        opkiln.load(spec)


def test_no_python_header_is_one_line(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(opkiln.BuildError, match=r"\A.* has no Python\.h: .*apt install python3\.\d+-dev.*\Z"):
        opkiln.load(spec)


def test_free_threaded_python_is_one_line(spec, monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    with pytest.raises(opkiln.BuildError, match=r"\Afree-threaded Python is not supported: .*\Z"):
        opkiln.load(spec)


def test_a_cache_that_cannot_be_written_says_what_to_set(spec, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(spec / "cache"))
    with pytest.raises(opkiln.BuildError, match="set OPKILN_CACHE_DIR"):
        opkiln.load(spec)


def test_without_openmp_the_build_is_serial_until_it_is_installed(spec, tmp_path, monkeypatch, recwarn):
    installed, wrapper = tmp_path / "installed", tmp_path / "cc"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *-fopenmp*) [ -e "{installed}" ] || exit 1;; esac\nexec cc "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    with pytest.warns(BuildWarning, match="no OpenMP, so the kernels run on one thread"):
        serial = opkiln.load(spec)
    large = np.arange(1 << 21, dtype=np.float32)
    np.testing.assert_array_equal(serial.scale(large), 2 * large)
    installed.touch()
    assert opkiln.load(spec) is not serial
    assert not [warning for warning in recwarn if warning.category is BuildWarning]


def test_clang_builds_too(spec, monkeypatch):
    monkeypatch.setenv("CC", require_tool("clang"))
    np.testing.assert_array_equal(opkiln.load(spec).scale(X), 2 * X)


def test_a_portable_build_holds_every_instruction_set(spec, tmp_path):
    built = opkiln.build(spec, tmp_path / "out", portable=True)
    names = tuple(isa.name for isa in architecture_sets())
    assert built.isas == names
    assert {path.name.split("-")[1] for path in built.folder.glob("lib/kernels-*")} == set(names)
    assert run_python(CALL, cwd=tmp_path) == "2.0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": ["tpu"]}, "unknown device 'tpu'"),
        ({"devices": []}, "no device"),
        ({"devices": "cpu,cuda:x"}, "unknown device 'cuda:x'"),
        ({"place": ["dense"]}, "write NAME=DEVICE"),
        ({"place": "a=cpu,a=cuda"}, "both cpu and cuda"),
        ({"place": {"dense": "tpu"}}, "unknown device 'tpu'"),
        ({"cuda_arch": "sm_80"}, "cuda is not among the devices"),
        ({"devices": "cuda", "cuda_arch": "ampere"}, "not a CUDA architecture"),
        ({"emit": "rust"}, "choose python or c"),
        ({"isa": "mmx"}, "no instruction set 'mmx'"),
        ({"isa": "generic", "portable": True}, "or for one 'isa'"),
        ({"ops": ["scael"]}, "did you mean `scale`"),
    ],
)
def test_options_that_cannot_be_met_are_refused(spec, tmp_path, options, message):
    with pytest.raises(opkiln.BuildError, match=message):
        opkiln.build(spec, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
