"""opkiln installed outside the checkout, and a package with opkiln gone. No test here needs a network."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opkiln
from support import ROOT, require_tool, run_python

pytestmark = pytest.mark.usefixtures("quick_cc")

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")
USE = """
    import numpy, opkiln.resources
    from generated import scale
    print(scale(numpy.ones(1, "float32"))[0])
    print(opkiln.resources.TEMPLATES)
    print(opkiln.resources.STANDARD_LIBRARY / "arithmetic/add.yaml")
"""


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of what git would commit from this checkout."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("codegen", "templates", "specs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    settings = ("user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false")
    git = (require_tool("git"), "-C", folder, *(word for setting in settings for word in ("-c", setting)))
    for command in (["init"], ["add", "."], ["commit", "--message", "test"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return folder


def wheel_of(clone, folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, clone], check=True)
    [wheel] = folder.glob("opkiln-*.whl")
    return wheel


# An install from git makes a wheel too.
@pytest.mark.parametrize(
    "source",
    [pytest.param(wheel_of, marks=pytest.mark.exhaustive), lambda clone, _: f"git+{clone.as_uri()}"],
    ids=["wheel", "git"],
)
def test_an_installed_opkiln_builds_and_runs_an_op(clone, spec, tmp_path, monkeypatch, source):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(clone, tmp_path)], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    subprocess.run([site / "bin/opkiln", "build", spec, "-o", "generated"], cwd=tmp_path, check=True)
    result, *resources = run_python(USE, cwd=tmp_path).splitlines()
    assert result == "2.0"
    assert all(Path(path).is_relative_to(site) and Path(path).exists() for path in resources)


def test_a_package_needs_only_numpy_and_cffis_back_end(spec, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    numpy = Path(importlib.util.find_spec("numpy").origin).parent
    for path in (numpy, Path(importlib.util.find_spec("_cffi_backend").origin)):
        (site / path.name).symlink_to(path)
    if numpy.with_name("numpy.libs").exists():
        (site / "numpy.libs").symlink_to(numpy.with_name("numpy.libs"))
    opkiln.build(spec, tmp_path / "out")
    (tmp_path / "out").rename(site / "renamed")
    spec.unlink()
    code = """
        import importlib.util, numpy, renamed
        print(renamed.scale(numpy.ones(1, "float32"))[0])
        print([name for name in ("opkiln", "yaml", "jinja2", "cffi") if importlib.util.find_spec(name)])
    """
    env = {"PYTHONPATH": str(site), "PATH": "", "OPKILN_CACHE_DIR": str(tmp_path / "none")}
    assert run_python(code, cwd=tmp_path, env=env, command=(sys.executable, "-S")) == "2.0\n[]"
