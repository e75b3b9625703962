"""Schedule files, as `build`, `load`, `check` and `explain` use them."""

import json
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opkiln
from opkiln.build.schedule_file import Entry, Site, read_entries, save_entry
from opkiln.build.selection import select_ops
from opkiln.build.toolchain import host_set
from opkiln.build.tuned import digest_of, scheduled
from opkiln.errors import BuildWarning
from opkiln.target.devices import DeviceKind

FILE = Path("rows.yaml.schedules")
X = np.arange(5 * 301, dtype=np.float32).reshape(5, 301)


def unrolling():
    """The key of the sum's loop, by whatever name the passes give it."""
    [op] = select_ops([Path(__file__).with_name("rows.yaml")], ["rows"])
    choices = scheduled(op.programs[0], DeviceKind.CPU, host_set()).schedules["cpu fused"].choices
    return next(key for key in choices if key.startswith("unroll d"))


KEY = unrolling()
UNROLL = Site("", "cpu fused", KEY)


def entry_of(spec, **changes):
    digest = digest_of(select_ops([spec], ["rows"])[0], 0)
    entry = Entry(
        "rows", "T=float32", f"cpu {host_set().name}", digest, {"D": 300, "R": 70}, True, {UNROLL: 1}
    )
    return replace(entry, **changes)


def kernel_text(spec):
    """The C of `rows` in float32."""
    opkiln.build(spec, "out", ops="rows", emit="c")
    return Path("out/src/kernels/rows.0.c").read_text()


def fused_plan(command, line="explain rows.yaml --op rows --json"):
    status, out, errors = command(line)
    assert status == 0, errors
    return json.loads(out)[0]["kernels"][0]["plans"][0], errors


def test_the_file_is_small_and_the_same_in_any_order_of_saving(spec):
    first = Entry("rows", "T=float32", "cpu avx2", "abcdefghijkl", {"R": 70, "D": 3}, True, {UNROLL: 1})
    second = Entry(
        "model", "", "cuda", "bcdefghijklm", {}, False, {Site("rows_k", "gpu fused", "teams y"): False}
    )
    for path, entries in {"a": [first, second], "b": [second, replace(first, choices={}), first]}.items():
        for entry in entries:
            save_entry(path, entry)
    assert Path("a").read_bytes() == Path("b").read_bytes()
    assert read_entries("a") == [second, first]
    assert Path("a").read_text().split("---\n")[1] == (
        "op: rows\nvariant: T=float32\ntarget: cpu avx2\ndigest: abcdefghijkl\nsizes: {D: 3, R: 70}\n"
        f"plans:\n  cpu fused:\n    {KEY}: 1\n"
    )


def test_load_notices_the_file_appear_change_and_go(spec):
    def load():
        return opkiln.load(spec.parent, ops="rows")

    default = load()
    save_entry(FILE, entry_of(spec))
    tuned = load()
    assert tuned is not default and load() is tuned
    np.testing.assert_allclose(tuned.rows(X), 2 * X.sum(axis=1), rtol=1e-6)
    save_entry(FILE, entry_of(spec, choices={UNROLL: 2}))
    assert load() not in (default, tuned)
    FILE.unlink()
    assert load() is default


def test_a_portable_build_uses_each_entry_for_its_own_set(spec):
    """As the hook for wheels builds."""

    def sources():
        built = opkiln.build(spec.parent, "out", ops="rows", portable=True)
        return {isa: Path(f"out/src/{isa}/kernels/rows.0.c").read_text() for isa in built.isas}

    default = sources()
    save_entry(FILE, entry_of(spec))
    with warnings.catch_warnings(action="error"):
        assert [isa for isa, text in sources().items() if text != default[isa]] == [host_set().name]


def test_a_shell_pattern_may_match_the_file(spec, command):
    save_entry(FILE, entry_of(spec))
    assert command(f"check rows.yaml {FILE}") == (0, "No mistakes in 1 op and 1 graph.\n", "")


def test_explain_says_where_each_schedule_came_from(spec, command):
    assert fused_plan(command)[0]["origin"] == "the default"
    save_entry(FILE, entry_of(spec))
    plan, errors = fused_plan(command)
    assert (plan["schedule"][KEY], errors) == (1, "")
    text = command("explain rows.yaml --op rows")[1]
    single, double = text.split("kernel T=float64")
    assert f"schedule: rows.yaml.schedules:2, tuned at D=300, R=70: {KEY} = 1\n" in single
    assert set(re.findall("schedule: (.*)", double)) == {"the default"}


def test_short_sizes_get_a_plan_of_their_own(spec, command):
    save_entry(FILE, entry_of(spec, sizes={"D": 3, "R": 70}, choices={}))
    assert fused_plan(command)[0]["when"] == "when D == 3"
    save_entry(FILE, entry_of(spec, sizes={"D": 3, "R": 70}, choices={}, has_hints=False))
    assert "D == 3" not in fused_plan(command)[0]["when"]


@pytest.mark.parametrize("number", [0, 1], ids=["op", "graph"])
def test_the_digest_is_of_the_meaning(spec, number):
    def digest(text):
        spec.write_text(text)
        return digest_of(select_ops([spec])[number], 0)

    text = spec.read_text().replace("x[r, d]", "x[r, int64(x[r, d])]")  # a checked subscript quotes its line
    reworded = "# A comment.\n\n" + text.replace("Twice", "Double").replace(" for d", "  # terms\n    for d")
    assert digest(text) == digest(reworded) == digest(text.replace("float64]", "float64, float16]"))
    assert digest(text) != digest(text.replace("2 *", "3 *"))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"digest": "another"}, "the op has changed since it was tuned"),
        (
            {"choices": {UNROLL._replace(key="unroll q"): 1}},
            "the plan `cpu fused` does not offer `unroll q: 1`",
        ),
        ({"choices": {UNROLL: 64}}, f"does not offer `{KEY}: 64`"),
        ({"variant": "T=int8"}, "the op has no such variant"),
        ({"target": "cuda"}, "it is for cuda, not cpu "),
    ],
)
def test_an_entry_that_does_not_fit_is_ignored_with_one_notice(spec, changes, reason):
    default = kernel_text(spec)
    save_entry(FILE, entry_of(spec, **changes))
    with pytest.warns(BuildWarning, match=f"{FILE}:2: the schedule of `rows`.*{reason}") as notices:
        assert kernel_text(spec) == default
    assert len(notices) == 1


def test_a_build_that_has_not_changed_repeats_no_notice(spec):
    save_entry(FILE, entry_of(spec, digest="another"))
    with pytest.warns(BuildWarning, match="has changed"):
        opkiln.load(spec, ops="rows")
    with warnings.catch_warnings(action="error"):
        opkiln.load(spec, ops="rows")


def test_an_entry_for_another_target_is_no_news_beside_one_for_this(spec):
    default = kernel_text(spec)
    for entry in (entry_of(spec), entry_of(spec, target="cuda")):
        save_entry(FILE, entry)
    with warnings.catch_warnings(action="error"):
        assert kernel_text(spec) != default


def test_check_notes_an_entry_whose_op_is_gone(spec, command):
    save_entry(FILE, entry_of(spec, op="columns"))
    status, _, errors = command("check rows.yaml")
    assert status == 0 and "since rows.yaml has no such op: delete the entry" in errors


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(spec, encoding):
    save_entry(FILE, entry := entry_of(spec))
    FILE.write_text(FILE.read_text(), encoding=encoding, newline="\r\n")
    assert read_entries(FILE) == [entry]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("plans:", "<<<<<<< HEAD\nplans:", 7, "has a merge conflict"),
        ("R: 70}", "R: 70", None, ""),
        ("R: 70", "R: many", 6, "`R` must be a whole number, not the text `many`"),
        (": 1\n", ": [1]\n", 9, f"`{KEY}` must be a whole number, a word, true or false"),
        (f"{KEY}: 1", "- unroll d", 8, "`cpu fused` must be a mapping, not a list"),
        ("plans:", "plan:", 7, "an entry has no key `plan`"),
        ("digest:", "# digest:", 2, "this entry lacks `digest`"),
        (": 1\n", ": 1\n---\nWHOLE", 12, "already has a schedule for cpu"),
    ],
)
def test_a_damaged_file_is_an_error_with_its_place_and_fix(spec, old, new, line, message):
    save_entry(FILE, entry_of(spec))
    text = FILE.read_text()
    FILE.write_text(text.replace(old, new.replace("WHOLE", text)))
    with pytest.raises(opkiln.SpecError) as raised:
        opkiln.load(spec)
    [mistake] = raised.value.diagnostics
    assert mistake.location.file == str(FILE) and mistake.location.line == (line or mistake.location.line)
    assert message in mistake.message and mistake.fix
