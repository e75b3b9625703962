"""Where one node may run, by its spec, its bodies and the devices being built for."""

from collections.abc import Sequence
from typing import NoReturn

from opkiln.graph.model import Node
from opkiln.graph.placement.overrides import override
from opkiln.graph.plan import Options
from opkiln.ir.program import Program
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.suggest import listing
from opkiln.target.devices import HOST, Device, DeviceKind


def has_body(program: Program, kind: DeviceKind) -> bool:
    return bool(program.statements) or any(body.language == kind.language for body in program.passthrough)


def candidate_devices(node: Node, options: Options, home: Device) -> tuple[tuple[Device, ...], bool]:
    """The devices that it can run on, best first, and whether it takes the best wherever others run."""
    if node.is_test and not node.call.inputs:
        return (HOST,), True  # later kernels rely on these sizes, so the verdict cannot be deferred
    available = tuple(dict.fromkeys([home.kind, DeviceKind.CPU, *options.devices]))
    placed = override(node, options)
    asked = (placed,) if placed else node.devices
    preferred = asked or tuple(home if kind is home.kind else Device(kind) for kind in available)
    possible = tuple(d for d in preferred if d.kind in available and has_body(node.call.program, d.kind))
    if not possible:
        _refuse(node, asked, available, is_placed=placed is not None)
    # A scheme divides a node among the CPU's threads, and a call on an accelerator stays there if it can.
    stays_home = possible[0] == home and (home != HOST or node.parallel is not None)
    return possible, bool(asked) or stays_home


def _refuse(
    node: Node, asked: Sequence[Device], available: Sequence[DeviceKind], *, is_placed: bool
) -> NoReturn:
    program = node.call.program
    able = [kind for kind in DeviceKind if has_body(program, kind)]
    unbuilt = [kind for kind in able if not asked or any(device.kind is kind for device in asked)]
    demand = f"is placed on {listing(asked)}" if is_placed else f"must run on {listing(asked)}"
    languages = listing(dict.fromkeys(body.language for body in program.passthrough), "and")
    bodies = f"`{node.op}` has no `compute`, and a passthrough only in {languages}"
    if unbuilt:
        kinds = ",".join(kind for kind in DeviceKind if kind in available or kind is unbuilt[0])
        built = f"this build is for {listing((kind for kind in DeviceKind if kind in available), 'and')}"
        message = (
            f"`{node.name}` {demand}, but {built}"
            if asked
            else f"`{node.name}` cannot run: {bodies}, but {built}"
        )
        fix = f"build with `--device {kinds}`"
        if asked and not is_placed and DeviceKind.CPU in able:
            fix += f", or let it fall back: `device: [{', '.join(map(str, asked))}, cpu]`"
    else:
        message = f"`{node.name}` {demand}, but {bodies}"
        fix = (
            f"place it on {listing(able)}, or give `{node.op}` a `compute` or `{asked[0].kind.language}` body"
        )
    location = node.location if is_placed or not asked else node.device_location or node.location
    raise SpecError([Diagnostic(location, message, fix)])
