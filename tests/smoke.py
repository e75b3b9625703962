"""One use of each dependency. Only `make test-oldest` and `make test-newest` run this file."""

import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import version

import ml_dtypes
import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import on_workers
import opkiln
from support import ROOT

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """\
op: scale
inputs: {x: "float32[..., D]", weight: "bfloat16[D]"}
outputs: {y: "float32[..., D]"}
compute: |
  y[..., d] = x[..., d] * weight[d]
---
graph: model
inputs: {x: "float32[N, 3]"}
constants:
  weight: {type: "bfloat16[3]", file: weights.safetensors}
nodes:
  scaled: {op: scale, inputs: {x: x, weight: weight}}
outputs: {y: scaled}
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
WEIGHT = np.array([1.5, -2, 256], ml_dtypes.bfloat16)
Y = [[0, -2, 512], [4.5, -8, 1280]]


@pytest.fixture(scope="module")
def spec(write_spec):
    from safetensors.numpy import save_file

    path = write_spec(SPEC)
    save_file({"weight": WEIGHT}, path.with_name("weights.safetensors"))
    return path


@pytest.fixture(scope="module")
def ops(spec):
    return opkiln.load(spec, gradients=True)


def command(*arguments, status=0):
    line = [sys.executable, "-m", "opkiln", *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
    return result.stdout + result.stderr


def test_oldest_versions_are_the_declared_ones():
    """A resolver quietly takes a later version where one floor rules out another."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][name] for name in os.environ["SMOKE_EXTRAS"].split(","))
    for requirement in map(
        Requirement, project["dependencies"] + [each for extra in extras for each in extra]
    ):
        [floor] = (each.version for each in requirement.specifier if each.operator == ">=")
        assert Version(version(requirement.name)) == Version(floor), requirement


def test_the_command_line(spec, tmp_path):
    assert "import-onnx" in command("--help")
    assert "--gradients" in command("build", "--help")
    assert version("opkiln") in command("--version")
    assert "Missing option" in command("build", spec, status=2)
    assert "Wrote" in command("build", spec, "-o", tmp_path / "c", "--emit", "c", "--op", "scale")
    assert "Drew model" in command("draw", spec, "-o", tmp_path / "model.dot")
    (tmp_path / "wrong.yaml").write_text(SPEC.replace("outputs", "outptus"))
    assert "did you mean `outputs`" in command("check", tmp_path / "wrong.yaml", status=1)


def test_the_default_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OPKILN_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert json.loads(command("cache", "--json"))["folder"] == str(tmp_path / "opkiln")


def test_numpy(ops):
    assert ops.scale(X, WEIGHT).tolist() == ops.model(X).tolist() == Y
    assert ops.scale_grad(X, WEIGHT, np.ones_like(X)).d_weight.tolist() == [3, 5, 7]


def test_jax(ops):
    import jax
    from jax.sharding import PartitionSpec

    jax.config.update("jax_num_cpu_devices", 2)
    mesh, rows = jax.sharding.Mesh(jax.devices("cpu"), ("rows",)), PartitionSpec("rows")
    scale = jax.shard_map(jax.vmap(ops.scale, (0, None)), mesh=mesh, in_specs=(rows, None), out_specs=rows)
    assert jax.jit(scale)(X, WEIGHT).tolist() == Y
    assert jax.jit(jax.grad(lambda weight: scale(X, weight).sum()))(WEIGHT).tolist() == [3, 5, 7]


def test_dask(ops):
    import dask.array

    assert ops.scale(dask.array.from_array(X, chunks=1), WEIGHT).compute().tolist() == Y
    with on_workers.local_client(1) as client, opkiln.distribute(ops.model, client) as remote:
        assert remote(X).tolist() == Y


def test_onnx():
    import onnx

    from opkiln.onnx import backend

    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> model (float[N, 3] x) => (float[N, 3] y) '
        "{ wide = Cast<to = 1>(weight) y = Mul(x, wide) }"
    )
    weight = onnx.TensorProto(name="weight", data_type=onnx.TensorProto.BFLOAT16, dims=[3])
    weight.raw_data = WEIGHT.tobytes()
    model.graph.initializer.append(weight)
    assert backend.run_model(model, [X])[0].tolist() == Y
