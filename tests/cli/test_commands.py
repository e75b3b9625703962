import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest

from support import run_python, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

UNFUSABLE = """\
op: running
inputs:
  x: float32[N]
workspaces:
  total: {type: "float32[N]", materialize: false}
outputs:
  y: float32[N]
compute: |
  total[i] = x[i] + (total[i - 1] if i > 0 else 0)
  y[i] = total[N - 1 - i] + total[i]
"""


def test_check_counts_good_ops(opkiln):
    assert opkiln("check scale.yaml") == (0, "No mistakes in 1 op.\n", "")


def test_check_reports_the_mistakes_of_every_file(opkiln):
    Path("a.yaml").write_text(scaling_spec("first", "a"))
    Path("b.yaml").write_text(scaling_spec("second", "b"))
    status, _, errors = opkiln("check .")
    assert status == 1
    assert "a.yaml:7:10: " in errors
    assert "b.yaml:7:10: " in errors
    assert "      y[i] = first * x[i]\n             ^^^^^\n    fix: " in errors
    assert errors.endswith("Found 2 mistakes.\n")


def test_check_finds_mistakes_that_need_a_schedule(opkiln):
    Path("running.yaml").write_text(UNFUSABLE)
    status, _, errors = opkiln("check running.yaml")
    assert status == 1
    assert "running.yaml:5:" in errors


def test_build_writes_a_package_once(opkiln):
    assert opkiln("build scale.yaml -o out")[1].startswith("Built 1 op for ")
    assert opkiln("build scale.yaml -o out")[1].startswith("out is up to date")
    assert run_python("import numpy, out; print(out.scale(numpy.ones(1, 'float32'))[0])") == "2.0"


def test_a_terminal_gets_a_progress_bar(opkiln):
    Path("scale.yaml").write_text(scaling_spec(4))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "opkiln", "build", "scale.yaml", "-o", "out"]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert b"Compiling" in shown
    assert b"1/1" in shown


def test_a_starter_spec_verifies_and_is_never_overwritten(opkiln):
    assert opkiln("new my_op")[0] == 0
    status, output, _ = opkiln("verify my_op.yaml")
    assert status == 0, output
    assert "T=float64" in output
    assert output.endswith(" passed, 0 failed.\n")
    Path("my_op.yaml").write_text("mine")
    status, _, errors = opkiln("new my_op")
    assert (status, Path("my_op.yaml").read_text()) == (1, "mine")
    assert "already exists" in errors


def test_verify_fails_on_a_wrong_example(opkiln):
    Path("scale.yaml").write_text(scaling_spec(2) + "examples:\n  - {inputs: {x: [1]}, outputs: {y: [3]}}\n")
    status, output, _ = opkiln("verify scale.yaml")
    assert status == 1
    assert "FAILED scale" in output


def test_bench_reports_rates(opkiln):
    [timing] = json.loads(opkiln("bench scale.yaml --json")[1])
    assert timing["op"] == "scale"
    assert timing["seconds"] > 0
    heading, row = opkiln("bench scale.yaml")[1].splitlines()
    assert "GB/s" in heading
    assert row.split()[0] == "scale"


def test_explain_gives_a_plan_for_each_chosen_op(opkiln):
    Path("other.yaml").write_text(scaling_spec(3, "other"))
    assert len(json.loads(opkiln("explain . --json --isa neon")[1])) == 2
    status, output, _ = opkiln("explain . --op other")
    assert status == 0
    assert "other" in output
    assert "scale" not in output


def test_the_schema_accepts_an_op_and_refuses_an_unknown_key(opkiln):
    validator = jsonschema.Draft202012Validator(json.loads(opkiln("schema")[1]))
    document = {"op": "copy", "inputs": {"x": "int8[]"}, "outputs": {"y": "int8[]"}, "compute": "y = x"}
    assert validator.is_valid(document)
    assert not validator.is_valid(document | {"ouputs": {}})


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("check missing.yaml", 1, "missing.yaml"),
        ("build missing.yaml -o out", 1, "missing.yaml"),
        ("build scale.yaml -o scale.yaml", 1, "is not a folder"),
        ("build scale.yaml -o scale.yaml/out", 1, "Not a directory"),
        ("build scale.yaml -o out --device cpu,tpu", 1, "unknown device 'tpu'"),
        ("build scale.yaml -o out --place dense=cpu", 1, "no graph has a component or a node named `dense`"),
        ("build scale.yaml -o out --emit rust", 2, "Invalid value"),
        ("draw scale.yaml -o out.svg", 1, "the specs hold no graph"),
        ("draw scale.yaml -o out.png", 1, "end its name with .svg or .dot"),
        ("verify scale.yaml --device opencl:15", 1, "cannot run on opencl:15: "),
        ("verify scale.yaml --op scael", 1, "did you mean `scale`?"),
        ("explain scale.yaml --isa avx", 1, "did you mean `avx2`?"),
        ("new My-Op", 1, "snake_case"),
        ("new lambda", 1, "cannot name an op"),
        ("new my_op -o scale.yaml", 1, "cannot write"),
        ("build scale.yaml", 2, "Missing option"),
    ],
)
def test_a_users_mistake_gets_a_message(opkiln, line, status, message):
    code, _, errors = opkiln(line)
    assert code == status
    assert message in errors
    assert os.listdir() == ["scale.yaml"]


@pytest.mark.parametrize(("options", "name"), [("", "__init__.py"), ("--emit c", "Makefile")])
def test_a_second_build_keeps_edits_unless_forced(opkiln, options, name):
    command, edited = f"build scale.yaml -o out {options}", Path("out", name)
    assert opkiln(command)[0] == 0
    original = edited.read_text()
    edited.write_text(original + "# mine\n")
    status, _, errors = opkiln(command)
    assert (status, edited.read_text()) == (1, original + "# mine\n")
    assert name in errors
    assert opkiln(f"{command} --force")[0] == 0
    assert edited.read_text() == original


def test_cache_shows_and_clears(opkiln, monkeypatch):
    folder = Path("cache").absolute()
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(folder))
    monkeypatch.setenv("OPKILN_CACHE_SIZE", "2G")
    assert opkiln("cache")[1] == f"{folder} holds 0 bytes of at most 2.0 GiB, with 0 loaded packages.\n"
    opkiln("build scale.yaml -o out --emit c")
    written = sum(path.stat().st_size for path in Path("out/src").rglob("*.c"))
    assert json.loads(opkiln("cache --json")[1])["bytes"] > written > 0
    assert opkiln("cache --clear")[1].endswith(f"iB from {folder}.\n")
    assert not list(folder.glob("files/*/*"))
