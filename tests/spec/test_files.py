"""Paths, folders and what spans several files."""

import subprocess
import sys
from pathlib import Path

import pytest

from opkiln.resources import STANDARD_LIBRARY
from opkiln.spec import read_specs
from opkiln.spec.files import spec_files

SPEC = "op: f\noutputs:\n  y: float32[]\ncompute: y = 1\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*names):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(SPEC)

    return write


def messages(*paths):
    return [str(diagnostic) for diagnostic in read_specs(paths).diagnostics]


def test_the_shipped_specs_have_no_mistakes():
    folder = Path(__file__).parents[2] / "specs"
    specs = read_specs([folder])
    assert specs.diagnostics == ()
    stems = {path.stem for path in folder.rglob("*.yaml")} - {"examples"}
    assert {op.name.value for op in specs.ops} == stems | {"smooth_twice", "step_with_snapshot", "ranker"}


def test_folders_are_read_in_order_and_each_file_once(write):
    write("s/b.yml", "s/a/é z.yaml", "s/.git/c.yaml", "s/._b.yml", "s/notes.txt", "named.txt")
    Path("s/a/loop").symlink_to("..")
    files = spec_files(["s", "s/a/../b.yml", "named.txt"])
    assert list(map(str, files)) == ["s/a/é z.yaml", "s/b.yml", "named.txt"]


def test_a_missing_path(write):
    write("specs/f.yaml")
    assert messages("spces") == ["spces: there is no such file or folder\n    fix: did you mean `specs`?"]


def test_a_folder_without_specs(write):
    write("s/notes.txt")
    assert messages("s") == [
        "s: this folder holds no .yaml or .yml file\n    fix: run `opkiln new my_op` in it"
    ]


def test_a_duplicate_op_names_both_places(write):
    write("a.yaml", "b.yaml")
    assert messages(".") == [
        "b.yaml:1:5: the op `f` is already defined at a.yaml:1:5\n"
        "    op: f\n"
        "        ^\n"
        "    fix: rename one of the two, or remove it"
    ]


def test_a_users_op_hides_the_librarys(write):
    Path("mine.yaml").write_text(SPEC.replace("op: f", "op: relu"))
    specs = read_specs([STANDARD_LIBRARY, "mine.yaml"])
    assert not specs.diagnostics
    assert [op.location.file for op in specs.ops if op.name.value == "relu"] == ["mine.yaml"]


def test_the_light_modules_load_neither_yaml_nor_jsonschema():
    code = (
        "import sys, opkiln.spec.diagnostics, opkiln.spec.dtypes, opkiln.spec.files, opkiln.spec.model;"
        "print(sorted({'yaml', 'jsonschema'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
