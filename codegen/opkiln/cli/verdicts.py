"""`verify`: a line for each kernel."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from rich.text import Text

from opkiln.build.machine import lacks_float64
from opkiln.build.selection import contents_of, select_ops
from opkiln.cli.display import console
from opkiln.cli.loading import Selection
from opkiln.cli.words import ops_and_graphs
from opkiln.graph.model import GraphOp
from opkiln.ir.program import Op
from opkiln.target.devices import Device
from opkiln.verify import Verdict, verify_op
from opkiln.verify.subjects import subjects_of

_MARKS = {"passed": ("ok    ", "green"), "failed": ("FAILED", "bold red"), "skipped": ("skip  ", "yellow")}


def report_verdicts(selection: Selection, gradients: bool, derivatives: int, seed: int) -> bool:
    """Prints each verdict as it is reached. Returns whether some kernels passed and none failed."""
    ops = select_ops(selection.paths, selection.names, selection.planning())
    order = selection.planning(derivatives=derivatives).derivatives
    selection.check_devices()
    differentiated = [op for op in ops if gradients or derivatives or op.gradient]
    out = console()
    suffix = "_jvp2_grad" if derivatives > 2 else "_jvp_grad" if derivatives > 1 else "_grad"
    width = max(len(op.signature.name) + len(suffix) * (op in differentiated) for op in ops)
    tally: Counter[str] = Counter()
    for device, verdict in _verdicts(selection, ops, differentiated, order, seed):
        outcome = "skipped" if verdict.skipped else "passed" if verdict.passed else "failed"
        where = f"{device}  " if len(selection.devices) > 1 else ""
        variant = f"{verdict.variant}  " if verdict.variant else ""
        detail = (verdict.detail, "dim" if verdict.passed else "")
        out.print(Text.assemble(_MARKS[outcome], f" {verdict.op:{width}}  ", where, variant, detail))
        tally[outcome] += 1
    skipped = f", {tally['skipped']} skipped" if tally["skipped"] else ""
    total = ops_and_graphs(len(ops), sum(isinstance(op, GraphOp) for op in ops))
    out.print(f"{total}: {tally['passed']} passed, {tally['failed']} failed{skipped}.")
    return tally["passed"] > 0 and not tally["failed"]


def _verdicts(
    selection: Selection, ops: Sequence[Op], differentiated: Sequence[Op], order: int, seed: int
) -> Iterator[tuple[Device, Verdict]]:
    package = selection.load_runnable(ops)
    for op in ops:
        for device in selection.devices:
            yield from ((device, _excused(each, device)) for each in verify_op(op, package, seed, device))
    if differentiated:
        yield from _gradient_verdicts(selection, [op.signature.name for op in differentiated], order, seed)


def _gradient_verdicts(
    selection: Selection, names: Sequence[str], order: int, seed: int
) -> Iterator[tuple[Device, Verdict]]:
    from opkiln.verify.gradients import checked_pairs, verify_gradient

    planning = selection.planning(True, order)
    ops = select_ops(selection.paths, names, planning)
    contents = contents_of(ops, planning)
    absent = {op.signature.name for op in ops if not selection.can_run(op)}
    built = [op.signature.name for op in ops if absent.isdisjoint((op.signature.name, op.gradient))]
    package = selection.load(built, True, order) if built else None
    derived = {op.signature.name: op for op in contents.derived}
    for op in (op for op in contents.written if op.signature.name in names):
        own = op.signature.name
        reasons = {**contents.no_derivative, f"{own}_grad": contents.no_gradient.get(own)}
        for (name, lower, derivative), device in product(
            checked_pairs(op, derived, order), selection.devices
        ):
            if (
                lower
                and derivative
                and own in built
                and all(next(subjects_of(each, device)).has_body for each in (lower, derivative))
            ):
                verdicts = verify_gradient(lower, derivative, package, seed, str(device))
                yield from ((device, _excused(each, device)) for each in verdicts)
            else:
                reason = reasons.get(name) or f"no body for {device.kind}"
                yield device, Verdict(name, "", True, reason, skipped=True)


def _excused(verdict: Verdict, device: Device) -> Verdict:
    """A device that lacks float64 is right to refuse it."""
    was_refused = not verdict.passed and "the call raised" in verdict.detail and "float64" in verdict.detail
    if was_refused and lacks_float64(device):
        return replace(verdict, passed=True, skipped=True, detail=f"{device} has no float64")
    return verdict
