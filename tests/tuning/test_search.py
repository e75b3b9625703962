"""The search, on real builds. Times come from a model of the choices, so no test depends on the clock."""

import time
from pathlib import Path

import numpy as np
import pytest

import opkiln
from opkiln.build.options import Planning
from opkiln.build.schedule_file import read_entries
from opkiln.build.selection import select_ops
from opkiln.build.toolchain import host_set
from opkiln.errors import BuildError
from opkiln.graph.plan import Options
from opkiln.target.devices import HOST
from opkiln.tune import Search, Wishes, builds, search, workload_of
from opkiln.tune.limits import time_limit
from opkiln.tune.races import Race
from opkiln.tune.runs import Runner
from opkiln.tune.space import Space

FILE = Path("rows.yaml.schedules")
LINE = "tune rows.yaml --size R=70 --size D=300 --budget 3000"
X = np.arange(70 * 300, dtype=np.float32).reshape(70, 300)


def choices_of(op):
    schedules = [
        op.programs[0].schedules,
        *(op.graphs[0].schedules.values() if hasattr(op, "graphs") else ()),
    ]
    return {
        (key.split()[0], v) for each in schedules for plan in each.values() for key, v in plan.choices.items()
    }


@pytest.fixture
def model(monkeypatch):
    """`model(seconds)` has `seconds(choices)` give each time. Only unrolling is open to the search."""
    built = {}
    load_ops, ranked, timer = builds.load_ops, Search._ranked, Runner.timer

    def loading(ops, **options):
        package = load_ops(ops, **options)
        built.update({(package, op.signature.name): choices_of(op) for op in ops})
        return package

    def install(seconds):
        def modelled(runner):
            steps, choices = (
                len(timer(runner)()),
                built[runner._built.package, runner._built.program.signature.name],
            )
            return lambda: [seconds(choices)] * steps

        monkeypatch.setattr(Runner, "timer", modelled)

    monkeypatch.setattr(builds, "load_ops", loading)
    monkeypatch.setattr(
        Search, "_ranked", lambda s: [m for m in ranked(s) if m.site.key.startswith("unroll d")]
    )
    return install


def one_copy_wins(choices):
    return 1.0 if ("unroll", 1) in choices else 2.0


@pytest.mark.parametrize("name", ["rows", "model"])
def test_the_winner_is_written_and_used(spec, command, model, name):
    model(one_copy_wins)
    status, out, progress = command(f"{LINE} --op {name}")
    assert status == 0 and "2.00x as fast" in out and f"Wrote {FILE}" in out and "confirmed" in progress
    [entry] = read_entries(FILE)
    assert (entry.op, entry.sizes, set(entry.choices.values())) == (name, {"D": 300, "R": 70}, {1})

    spec.write_text("# Moved down a line.\n" + spec.read_text().replace(" for d", "  # terms\n    for d"))
    _, out, notices = command(f"explain rows.yaml --op {name}")
    assert f"{FILE}:2, tuned at D=300, R=70: unroll d" in out and not notices
    np.testing.assert_allclose(getattr(opkiln.load(spec, ops=name), name)(X), 2 * X.sum(axis=1), rtol=1e-6)


def test_nothing_is_written_unless_something_wins(spec, command, model):
    model(lambda choices: 1.0 if choices else 1.01)
    status, out, _ = command(f"{LINE} --op rows")
    assert status == 0 and "nothing beat the default" in out and "all there are" in out
    assert not FILE.exists()


def test_a_lucky_candidate_is_not_confirmed(spec, command, model, monkeypatch):
    is_lucky, confirm = [True], Search._confirm
    model(lambda choices: one_copy_wins(choices) if is_lucky else 2.0)
    monkeypatch.setattr(Search, "_confirm", lambda *arguments: is_lucky.clear() or confirm(*arguments))
    assert "not confirmed" in command(f"{LINE} --op rows")[2]
    assert not FILE.exists()


def test_ctrl_c_keeps_the_best_so_far(spec, command, model, monkeypatch):
    def proposals(*arguments, original=Search._proposals):
        if FILE.exists():
            raise KeyboardInterrupt
        return original(*arguments)

    model(one_copy_wins)
    monkeypatch.setattr(Search, "_proposals", proposals)
    status, out, _ = command(f"{LINE} --op rows")
    assert status == 130 and "interrupted: 2.00x as fast" in out
    assert list(read_entries(FILE)[0].choices.values()) == [1]


def test_a_candidate_that_fails_to_build_costs_no_other(spec, command, model, monkeypatch):
    def failing(ops, original=builds.load_ops, **options):
        if any(("unroll", 2) in choices_of(op) for op in ops):
            raise BuildError("the compiler gave up")
        return original(ops, **options)

    model(one_copy_wins)
    monkeypatch.setattr(builds, "load_ops", failing)
    status, out, progress = command(f"{LINE} --op rows")
    assert status == 0 and " = 2: dropped: the compiler gave up" in progress and "2.00x" in out


def test_a_candidate_with_other_results_never_wins(spec, command, model, monkeypatch):
    def results(runner, original=Runner.results):
        is_faulty = 1 in runner._built.program.schedules["cpu fused"].choices.values()
        return {name: array * (1.01 if is_faulty else 1) for name, array in original(runner).items()}

    model(one_copy_wins)
    monkeypatch.setattr(Runner, "results", results)
    assert "elements of y differ from the default's" in command(f"{LINE} --op rows")[2]
    assert not FILE.exists()


def test_a_spent_budget_starts_no_round(spec, model, monkeypatch):
    model(lambda choices: 1.0)
    monkeypatch.setattr(Search, "_proposals", lambda *_: pytest.fail("the budget was spent"))
    workload = workload_of(select_ops([spec])[0], HOST, Wishes({"R": 70, "D": 300}))
    tuning = search.Search(workload, Planning(), host_set(), lambda *_: None)
    tuning.run(deadline=time.perf_counter())
    assert tuning.outcome.default_seconds == pytest.approx(1) and not tuning.outcome.is_exhausted


def test_on_a_device(spec, command, model, monkeypatch, opencl):
    model(lambda choices: 1.0 if choices else 2.0)
    monkeypatch.setattr(Search, "_ranked", lambda self: self._base.moves[:1])
    status, out, errors = command(f"{LINE} --op rows --device opencl")
    assert status == 0 and "2.00x" in out, errors
    assert read_entries(FILE)[0].target == "opencl"
    result = opkiln.load(spec, ops="rows", devices="opencl").rows(X, device="opencl")
    np.testing.assert_allclose(result, 2 * X.sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize(
    ("sizes", "plans"),
    [
        ({"R": 700, "D": 300}, {"cpu fused"}),
        ({"R": 700, "D": 3}, {"cpu special"}),
        ({"R": 2, "D": 500_000}, {"cpu split"}),
    ],
)
def test_only_the_plan_that_runs_is_searched(spec, sizes, plans):
    workload = workload_of(select_ops([spec])[0], HOST, Wishes(sizes))
    assert {
        move.site.plan for move in Space(workload, host_set(), Options()).candidate(True, {}).moves
    } == plans


def test_a_choice_that_changes_nothing_gives_the_same_candidate(spec):
    space = Space(
        workload_of(select_ops([spec])[0], HOST, Wishes({"R": 70, "D": 300})), host_set(), Options()
    )
    default = space.candidate(True, {})
    move = default.moves[0]
    same = space.candidate(True, {move.site._replace(key="unroll nothing"): 2})
    assert (same.code, same.choices) == (default.code, {})
    assert space.candidate(True, {move.site: move.value}).code != default.code


def test_sizes_default_to_the_largest_example(spec):
    examples = "examples:\n  - sizes: {R: 2, D: 3}\n  - sizes: {R: 90, D: 80}\n---"
    spec.write_text(spec.read_text().replace("---", examples))
    [op, _] = select_ops([spec])
    assert workload_of(op, HOST, Wishes()).sizes == {"D": 80, "R": 90}
    workload = workload_of(op, HOST, Wishes({"D": 5}, {"T": "float64"}))
    assert (workload.case.inputs["x"].shape, workload.case.inputs["x"].dtype) == ((90, 5), np.float64)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--size R", 2, "such as N=1024"),
        ("--size R=-1", 2, "must be a whole number"),
        ("--size Q=4", 1, "there is no size `Q` to set"),
        ("--type T=float16", 1, "`T` of `rows` cannot be float16"),
        ("--size R=1000000000,D=1000000000", 1, "cannot make inputs for `rows` at these sizes"),
    ],
)
def test_wrong_wishes(spec, command, options, status, message):
    found, _, errors = command(f"tune rows.yaml --op rows {options}")
    assert found == status and message in " ".join(errors.replace("│", " ").split())


def test_noise_alone_seldom_makes_a_winner_and_a_real_gain_does():
    random = np.random.default_rng(0)

    def wins(gain):
        times = random.lognormal(0, 0.15, (200, 30, 2, 1)) / np.array([[gain], [1]])
        return sum(Race(each).is_surely_faster(0, over=1) for each in times)

    assert wins(1.0) <= 4 and wins(0.9) == 0 and wins(1.3) >= 190


def test_a_time_limit_stops_what_would_not_end():
    with pytest.raises(TimeoutError), time_limit(0.01):
        while True:
            pass
