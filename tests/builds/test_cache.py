"""The cache's limit, and what eviction and deletion leave of running builds and loaded packages."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import opkiln
from opkiln.build.cache import LARGE_BYTES, Record
from opkiln.build.eviction import clear, opened_cache
from opkiln.settings import cache_limit
from support import require_module, run_python, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

MIB = 1 << 20
ROWS = LARGE_BYTES // 4
GRAPH = f"""\
op: lookup
inputs: {{table: "float32[Rows]", at: "int64[N]"}}
outputs: {{y: "float32[N]"}}
compute: |
  y[n] = table[at[n]]
---
graph: model
inputs: {{at: "int64[N]"}}
constants:
  table: {{type: "float32[{ROWS}]", file: table.npy}}
nodes:
  pick: {{op: lookup, inputs: {{table: table, at: at}}}}
outputs: {{y: pick}}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def used_bytes(folder):
    return int(subprocess.check_output(["du", "-s", "--block-size=1", folder]).split()[0])


def step(key):
    """A build that makes 1 MiB, unless it is cached. Returns whether it was."""
    with opened_cache() as cache:
        if cache.recall(key * 32):
            return True
        cache.remember(key * 32, Record({"output": cache.store(key.encode() * MIB)}))
        return False


def age(folder):
    """The file system's clock is too coarse to order one step after another."""
    for path in folder.rglob("*"):
        os.utime(path, (path.stat().st_mtime - 10,) * 2)


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_SIZE", "4.5M")
    for key in "abcdae":
        step(key)
        age(folder)
    assert used_bytes(folder) < 4.5 * MIB
    assert [step(key) for key in "adeb"] == [True, True, True, False]


def test_a_running_build_keeps_what_it_has_found_or_made(folder):
    step("a")
    step("b")
    with opened_cache() as cache:
        found, made = cache.recall("a" * 32).files["output"], cache.store(b"new")
        run_python("from opkiln.cli import main; main(['cache', '--clear'])")
        assert (cache.path(found).read_bytes(), cache.path(made).read_bytes()) == (b"a" * MIB, b"new")
    assert not step("b")


def test_a_killed_process_holds_nothing(folder):
    code = (
        "import os; from opkiln.build.eviction import opened_cache\n"
        f"with opened_cache() as cache: cache.store(bytes({MIB})); os._exit(0)"
    )
    run_python(code)
    assert clear(folder) == (MIB, 0)
    assert not list(folder.rglob("*.lease"))


def test_clearing_leaves_files_that_are_not_the_caches(folder):
    step("a")
    theirs = [folder / name for name in ("notes", "files/aa/notes", "packages/mine/a.py", "onnx/net.onnx")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    clear(folder)
    assert [path.read_text() for path in theirs] == ["mine"] * 4
    assert not step("a")


@pytest.mark.parametrize(
    ("text", "size"), [("0", 0), ("1.5k", 1536), ("500 MB", 500 * MIB), ("2GiB", 2 << 30)]
)
def test_the_limit_takes_units(monkeypatch, text, size):
    monkeypatch.setenv("OPKILN_CACHE_SIZE", text)
    assert cache_limit() == size


def test_a_limit_that_is_no_size_is_refused(spec, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_SIZE", "-1")
    with pytest.raises(opkiln.BuildError, match="OPKILN_CACHE_SIZE is '-1'"):
        opkiln.load(spec)


def test_changing_weights_stay_within_the_limit_and_a_loaded_package_stays(
    warm_cache, folder, tmp_path, monkeypatch
):
    shutil.copytree(warm_cache, folder)
    monkeypatch.setenv("OPKILN_CACHE_SIZE", "20M")
    (tmp_path / "model.yaml").write_text(GRAPH)
    for value in range(7):
        np.save(tmp_path / "table.npy", np.full(ROWS, value, np.float32))
        if value == 0:
            first = opkiln.load(tmp_path / "model.yaml", ops="model")
        else:
            opkiln.build(tmp_path / "model.yaml", tmp_path / "out", ops="model")
        assert used_bytes(folder) < 22 * MIB
    clear(folder)
    code = "import importlib, sys; print(importlib.import_module(sys.argv[1]).model([5]))"
    assert run_python(code, first.__name__) == "[0.]"


FIRST_USES = {
    "numpy": "print(ops.scale([1, 2])[1], ops.Scale().bind([1]).run()[0] + 2)",
    "torch": """
import torch
x = torch.ones(2, requires_grad=True)
torch.compile(lambda x: 2 * ops.scale(x), fullgraph=True, backend="eager")(x).sum().backward()
print(float(x.grad[0]), float(ops.scale(x.grad / 2)[0]))
""",
    "jax": "import jax; print(*jax.jit(jax.grad(lambda x: 2 * ops.scale(x).sum()))(jax.numpy.ones(2)))",
    "dask": "import dask.array as da; print(*ops.scale(da.full(2, 2, dtype='float32')).compute())",
}


@pytest.fixture(scope="module")
def warm_cache(quick_cc, write_spec, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPKILN_CACHE_DIR", str(folder))
        opkiln.build(write_spec(scaling_spec(2)), tmp_path_factory.mktemp("out"), gradients=True)
    return folder


@pytest.mark.parametrize("framework", FIRST_USES)
def test_a_loaded_package_outlives_the_cache(warm_cache, folder, write_spec, framework):
    require_module(framework)
    shutil.copytree(warm_cache, folder)
    code = (
        "import opkiln, os, shutil, sys\n"
        "ops = opkiln.load(sys.argv[1], gradients=True)\n"
        "shutil.rmtree(os.environ['OPKILN_CACHE_DIR'])\n"
    )
    assert run_python(code + FIRST_USES[framework], write_spec(scaling_spec(2))) == "4.0 4.0"
    assert not folder.exists()
