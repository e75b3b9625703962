import gc
import os
import shutil
import tempfile
import textwrap

import pytest

import opkiln
from gpu.emulator import environment
from sampled_library import built_once, write_sample
from support import ROOT, quick_compiler, require_device, require_tool

pytest_plugins = ["outcomes", "pytester"]

FOLDERS_THAT_SHARE = ("cluster", "frameworks", "simd", "targets")  # dear fixtures, between their files
# These start first, so that no worker is left to run one alone at the end.
LONGEST = (
    *("library/test_verify.py", "targets", "frameworks", "simd", "gradients/test_library.py", "cluster"),
    *("onnx_models/test_models.py", "gpu/test_schedules.py", "docs/test_examples.py"),
    *("properties/test_random_specs.py", "gpu/test_sources.py", "spellings/test_spellings.py"),
)


def pytest_configure(config):
    """One cache for the run. xdist's workers start later, and inherit it."""
    gc.set_threshold(50_000)  # as the command line does
    config.option.loadscopereorder = False  # xdist would start with the groups that have the most tests
    # Workers share the cores, so a thread pool that spins while it waits takes its time from another test.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # PoCL then compiles each kernel once, not once for each size of block.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")
    if not os.environ.get("OPKILN_CACHE_DIR"):
        folder = os.environ["OPKILN_CACHE_DIR"] = tempfile.mkdtemp(prefix="opkiln-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    ranks = {group: rank for rank, group in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(_group_of(item.path), len(ranks)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group_of(item.path)))
        # `-k cuda` selects every test that needs a GPU, whatever its name.
        if "cuda" in item.fixturenames:
            item.extra_keyword_matches.add("cuda")


def _group_of(path):
    """A file stays on one worker, so that what its tests share is built once."""
    if path == ROOT / "tests/targets/test_sources.py":  # another worker would wait for the library's build
        return LONGEST[0]
    shared = path.parent if path.parent.name in FOLDERS_THAT_SHARE else path
    return str(shared.relative_to(ROOT / "tests"))


@pytest.fixture(scope="module")
def quick_cc():
    with quick_compiler():
        yield


@pytest.fixture(scope="session")
def write_spec(tmp_path_factory):
    """`write_spec(text)` gives the path of a file that holds the YAML, the same one for the same text."""
    paths = {}

    def write(text):
        if text not in paths:
            paths[text] = tmp_path_factory.mktemp("spec") / "spec.yaml"
            paths[text].write_text(textwrap.dedent(text), encoding="utf-8")
        return paths[text]

    return write


@pytest.fixture(scope="session")
def load_spec(write_spec):
    """`load_spec(text, **options)` gives the package that the YAML builds to, as `opkiln.load` does.

    Building for cuda needs only nvcc, so a test that runs there asks for the `cuda` fixture as well.
    """

    def load(text, **options):
        _require_builds_for(options.get("devices", "cpu"))
        return opkiln.load(write_spec(text), **options)

    return load


@pytest.fixture(scope="session")
def sampled_specs():
    """The standard library's folder, in a sample of its dtypes."""
    return write_sample()


@pytest.fixture(scope="session")
def library(sampled_specs):
    return built_once(sampled_specs)


@pytest.fixture(scope="session")
def opencl():
    """The name of the device, for a test that runs on it."""
    require_device("opencl")
    return "opencl"


@pytest.fixture(scope="session")
def cuda():
    """The name of the device, for a test that runs on it."""
    require_device("cuda")
    return "cuda"


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    """The environment in which a process builds for, and runs on, an emulated CUDA device."""
    return environment(tmp_path_factory.mktemp("emulator"))


def _require_builds_for(devices):
    if "cuda" in str(devices):
        require_tool("nvcc")
    if "opencl" in str(devices):
        require_device("opencl")
