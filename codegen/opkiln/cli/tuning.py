"""`tune`: a line for each candidate as it is timed, and the outcome for each op."""

import sys
import time
from collections.abc import Sequence

import typer

from opkiln.build.options import choose_sets
from opkiln.build.selection import select_ops
from opkiln.cli.loading import Selection
from opkiln.cli.words import count, duration
from opkiln.errors import BuildError
from opkiln.ir.program import Op
from opkiln.target.devices import Device
from opkiln.tune import Search, Wishes, workload_of
from opkiln.verify.subjects import subjects_of

_INTERRUPTED = 130  # as shells report Ctrl-C
_TITLE_WIDTH = 90


def parse_wishes(sizes: Sequence[str], attrs: Sequence[str], types: Sequence[str]) -> Wishes:
    numbers = _pairs("--size", sizes, "N=1024")
    for name, number in numbers.items():
        if not number.isdecimal() or not 0 < int(number[:20]) < 2**63:
            message = f"{name} must be a whole number of 1 or more, not '{number}'"
            raise typer.BadParameter(message, param_hint="--size")
    settings = _pairs("--attr", attrs, "stride=2") | _pairs("--type", types, "T=float64")
    return Wishes({name: int(number) for name, number in numbers.items()}, settings)


def report_tuning(selection: Selection, wishes: Wishes, budget: float) -> int:
    """Returns the exit status. An op that cannot be tuned does not stop the others."""
    ops = select_ops(selection.paths, selection.names, selection.planning())
    wishes.check_names(ops)
    selection.check_devices()
    status = 0
    for op in ops:
        for device in selection.devices:
            try:
                _tune(op, device, selection, wishes, budget)
            except KeyboardInterrupt:
                return _INTERRUPTED
            except BuildError as error:
                print(f"opkiln: {error}", file=sys.stderr)
                status = 1
    return status


def _pairs(option: str, texts: Sequence[str], example: str) -> dict[str, str]:
    pairs = {}
    for text in (part for each in texts for part in each.split(",")):
        name, _, value = map(str.strip, text.partition("="))
        if not name or not value:
            raise typer.BadParameter(
                f"write a name and a value, such as {example}, not '{text}'", param_hint=option
            )
        pairs[name] = value
    return pairs


def _tune(op: Op, device: Device, selection: Selection, wishes: Wishes, budget: float) -> None:
    started, name = time.perf_counter(), op.signature.name

    def listen(title: str, result: float | str) -> None:
        title = title if len(title) <= _TITLE_WIDTH else f"{title[: _TITLE_WIDTH - 1]}…"
        verdict = result if isinstance(result, str) else f"{result:.2f}x"
        print(f"{time.perf_counter() - started:6.1f} s  {title}: {verdict}", file=sys.stderr, flush=True)

    subject = next(subjects_of(op, device))
    if not subject.has_body or (subject.runs_passthrough and not subject.graph):
        print(f"{name} has no schedule to tune on {device}: it does not run `compute` there.")
        return
    workload = workload_of(op, device, wishes)
    search = Search(workload, selection.planning(), choose_sets(False, selection.isa)[0], listen)
    settings = [workload.program.label, *(f"{size}={n}" for size, n in workload.sizes.items())]
    title = f"{name} on {device}" + (f" ({', '.join(filter(None, settings))})" if any(settings) else "")
    print(f"Tuning {title} for {budget:g} s. Ctrl-C keeps the best so far.", file=sys.stderr, flush=True)
    try:
        search.run(started + budget)
    except KeyboardInterrupt:
        print(f"{title}, interrupted: {_summary(search)}")
        raise
    print(f"{title}: {_summary(search)}")


def _summary(search: Search) -> str:
    outcome = search.outcome
    tried = count(outcome.tried, "candidate") + (", which is all there are" if outcome.is_exhausted else "")
    if outcome.entry:
        before, after = duration(outcome.default_seconds), duration(outcome.default_seconds / outcome.speedup)
        return (
            f"{outcome.speedup:.2f}x as fast, from {before} to {after}, after {tried}. Wrote {search.path}."
        )
    stays = (
        f" The earlier entry at {search.path}:{search.earlier.location.line} stays." if search.earlier else ""
    )
    return f"nothing beat the default schedule, after {tried}. Wrote nothing.{stays}"
