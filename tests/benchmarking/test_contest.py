"""The benchmark counts only contestants whose results agree. No assertion here is about time."""

import json

from support import ROOT, require_module, run_python

CONTEST = """
    import dataclasses, json, pathlib, sys
    from benchmarks import report, workloads
    from benchmarks.contest import Contest
    from benchmarks.rows import Task

    right = workloads.dense("matvec", (5, 19), (19,))
    wrong = dataclasses.replace(right, task=Task(pathlib.Path(sys.argv[1])))
    with Contest(["numpy"], rounds=2, round_seconds=0) as contest:
        outcomes = [contest.run(right), contest.run(wrong)]
    print(json.dumps([*map(dataclasses.asdict, outcomes), report.contest_report("test", outcomes)]))
"""


def test_a_row_runs_and_a_wrong_result_is_rejected(tmp_path):
    spec = (ROOT / "benchmarks" / "specs" / "matvec.yaml").read_text()
    drops_the_tail = tmp_path / "matvec.yaml"
    drops_the_tail.write_text(spec.replace("range(K)", "range(K - 1)"))

    right, wrong, report = json.loads(run_python(CONTEST, drops_the_tail, cwd=ROOT))

    assert {name: len(rounds) for name, rounds in right["rounds"].items()} == {"opkiln": 2, "numpy": 2}
    assert right["failures"] == {}
    assert right["traffic"] == 4 * (5 * 19 + 19 + 5)
    assert list(wrong["rounds"]) == ["opkiln"]
    assert "matvec, numpy: disagrees with opkiln: 5 of 5 elements differ" in report
    assert "Geometric mean of 1 of 2 rows" in report


def test_the_gpu_benchmark_has_a_dry_run(tmp_path, quick_cc):
    require_module("torch")
    options = ["--device", "cpu", "--only", "add", "swiglu_backward", "--peers", "torch", "--rounds", "1"]
    code = "import sys; from benchmarks.gpu import main; sys.exit(main())"
    groups = ["--group", "workloads", "handwritten"]
    report = run_python(code, *options, *groups, "--json", tmp_path / "times.json", cwd=ROOT)

    [add], [swiglu] = json.loads((tmp_path / "times.json").read_text()).values()
    assert list(add["rounds"]) == ["opkiln", "opkiln, deferred", "torch"]
    assert (set(swiglu["rounds"]), swiglu["failures"]) == ({"opkiln", "torch"}, {})
    assert "a call on 16 elements against torch.add: " in report
