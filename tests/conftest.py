import fcntl
import os
import shutil
import tempfile
import textwrap

import pytest

import opkiln
from support import SPECS


def pytest_configure(config):
    """One cache for the run. xdist's workers start later, and inherit it."""
    if not os.environ.get("OPKILN_CACHE_DIR"):
        folder = os.environ["OPKILN_CACHE_DIR"] = tempfile.mkdtemp(prefix="opkiln-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(scope="session")
def load_spec(tmp_path_factory):
    """`load_spec(text, **options)` gives the package that the YAML builds to, as `opkiln.load` does."""
    paths = {}

    def load(text, **options):
        if text not in paths:
            paths[text] = tmp_path_factory.mktemp("spec") / "spec.yaml"
            paths[text].write_text(textwrap.dedent(text), encoding="utf-8")
        return opkiln.load(paths[text], **options)

    return load


@pytest.fixture(scope="session")
def library():
    """The standard library. One worker builds it, on every core, while any other waits."""
    folder = os.environ["OPKILN_CACHE_DIR"]
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, "library.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return opkiln.load(SPECS)
