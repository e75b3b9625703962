"""The package folder: whose files are whose, and what a killed builder leaves."""

import itertools
import json
import os
from pathlib import Path

import pytest

from opkiln import BuildError
from opkiln.build.cache import Cache
from opkiln.build.folder import MANIFEST, install
from opkiln.errors import BuildWarning
from support import run_python

pytestmark = pytest.mark.usefixtures("quick_cc")

OLD = {"__init__.py": "lib/old.so", "lib/old.so": "old", "src/avx2/gone.c": "gone", "src/kept.c": "1"}
NEW = {"__init__.py": "lib/new.so", "lib/new.so": "new", "src/kept.c": "2"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def put(tmp_path, out):
    cache = Cache(tmp_path / "cache")
    return lambda texts, force=False: install(cache.store_texts(texts), cache, out, force)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_stale_files_go_and_the_users_stay(put, out):
    put(OLD)
    theirs = {"README.md": "mine", "lib/mine.so": "mine", "src/notes.c": "mine"}
    for name, text in theirs.items():
        (out / name).write_text(text)
    assert put(NEW)
    assert contents(out) == NEW | theirs
    assert not (out / "src/avx2").exists()


def test_a_stale_file_that_was_edited_stays(put, out):
    put(OLD)
    (out / "src/avx2/gone.c").write_text("my work")
    put(NEW)
    assert contents(out) == NEW | {"src/avx2/gone.c": "my work"}


def test_nothing_is_touched_when_nothing_changed(put, out):
    put(OLD)
    before = {path: path.stat().st_ino for path in out.rglob("*")}
    assert not put(OLD)
    assert {path: path.stat().st_ino for path in out.rglob("*")} == before


@pytest.mark.parametrize("name", ["__init__.py", "src/kept.c", "lib", "lib/new.so/inner"])
def test_a_file_in_the_way_is_refused(put, out, name):
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    (out / name).write_text("mine")
    with pytest.raises(BuildError, match="did not write and will not overwrite"):
        put(NEW)
    assert contents(out) == {name: "mine"}
    assert not list(out.glob(".*"))


def test_the_output_must_be_a_folder(put, out):
    out.write_text("mine")
    with pytest.raises(BuildError, match="is not a folder"):
        put(NEW)
    assert out.read_text() == "mine"


@pytest.mark.parametrize("name", ["__init__.py", "lib/new.so", MANIFEST])
@pytest.mark.parametrize("damage", [os.remove, lambda path: path.write_text("")], ids=["deleted", "emptied"])
def test_damage_is_repaired(put, out, name, damage):
    put(NEW)
    damage(out / name)
    assert put(NEW)
    assert contents(out) == NEW
    assert not put(NEW)


@pytest.mark.parametrize("second", [OLD, NEW], ids=["same", "new"])
def test_edited_files_are_named_and_kept_unless_forced(put, out, second):
    put(OLD)
    edits = {"__init__.py": "mine", "src/kept.c": "mine too"}
    for name, text in edits.items():
        (out / name).write_text(text)
    with pytest.raises(BuildError, match=r"changes to __init__\.py, src/kept\.c, which"):
        put(second)
    assert contents(out) == OLD | edits
    assert put(second, force=True)
    assert contents(out) == second


def test_a_changed_library_is_restored_and_a_copy_is_kept(put, out):
    put(NEW)
    (out / "lib/new.so").write_text("patched")
    with pytest.warns(BuildWarning, match="new.so had changed") as caught:
        put(NEW)
    assert (out / "lib/new.so").read_text() == "new"
    assert Path(str(caught[0].message).rpartition("see ")[2]).read_text() == "patched"


def test_a_garbled_manifest_is_repaired(put, out):
    put(NEW)
    (out / MANIFEST).write_text("[")
    assert put(NEW)
    assert not put(NEW)


def test_a_manifest_reaches_nothing_outside_its_folder(put, out, tmp_path):
    put(OLD)
    outside = tmp_path / "outside.so"
    outside.write_text("old")
    manifest = json.loads((out / MANIFEST).read_text())
    manifest["../outside.so"] = manifest[str(outside)] = manifest["lib/old.so"]
    (out / MANIFEST).write_text(json.dumps(manifest))
    put(NEW)
    assert outside.exists()


def test_old_bytecode_is_not_trusted(put, out):
    """Both versions have the same size, and may be written within one second."""
    code = "import out; print(out.value)"
    for value in "12":
        put({"__init__.py": f"value = {value}"})
        assert run_python(code, cwd=out.parent, env={"PYTHONDONTWRITEBYTECODE": ""}) == value


def died_at(step, action):
    """Runs `action` in a child that dies, with no clean-up, before its `step`th rename or removal."""
    if (child := os.fork()) == 0:
        steps = itertools.count()

        def mortal(function):
            return lambda *args, **kwargs: os._exit(9) if next(steps) == step else function(*args, **kwargs)

        try:
            os.replace, os.unlink = mortal(os.replace), mortal(os.unlink)
            action()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("afterwards", [OLD, NEW], ids=["old", "new"])
def test_a_builder_killed_at_any_step_leaves_a_whole_package(put, out, afterwards):
    put(NEW)
    for step in itertools.count():
        put(OLD)
        if not died_at(step, lambda: put(NEW)):
            break
        library = (out / "__init__.py").read_text()
        assert (out / library).read_text() == (OLD | NEW)[library]
        put(afterwards)
        assert contents(out) == afterwards
    assert step >= 6
