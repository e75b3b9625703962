"""Where and how a node runs: `device`, `parallel`, `host` and `component`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from opkiln.frontend.mistakes import Reporter, attempt, each
from opkiln.graph.model import Node, Parallel, Role, Scheme
from opkiln.graph.placement import has_body
from opkiln.spec.diagnostics import Location
from opkiln.spec.graph_model import NodeSpec, ParallelSpec
from opkiln.spec.model import Text
from opkiln.spec.suggest import listing
from opkiln.target.devices import MAX_ORDINAL, Device, DeviceKind

_ANY = "any"
_INHERITED_SCHEMES = (Scheme.NONE, Scheme.SPLIT_BY_BATCH)


@dataclass(frozen=True)
class Annotations:
    devices: tuple[Device, ...] = ()
    device_location: Location | None = None
    parallel: Parallel | None = None
    host: str | None = None
    component: tuple[str, ...] = ()

    def given_to(self, node: Node) -> Node:
        """What a node of a nested graph says itself comes first."""
        return replace(
            node,
            devices=node.devices or self.devices,
            device_location=node.device_location if node.devices else self.device_location,
            parallel=node.parallel
            or (self.parallel if node.role is Role.OP and not node.call.control else None),
            host=node.host or self.host,
            component=self.component + node.component,
        )


def read_annotations(
    spec: NodeSpec,
    ports: Mapping[str, str],
    resolve: Callable[[Text], str],
    reporter: Reporter,
    *,
    is_nested: bool,
) -> Annotations:
    """`ports` has the first port that each of the node's values is wired to, and `resolve` finds a value."""

    def port_of(value: Text | None) -> str | None:
        if value is not None and resolve(value) not in ports:
            message = f"`{value}` is not among the inputs of `{spec.name}`"
            reporter.fail(value.location, message, "name a value that is wired to one of this node's ports")
        return ports[resolve(value)] if value else None

    def parallel(written: ParallelSpec) -> Parallel:
        scheme = Scheme(written.scheme)
        if is_nested and scheme not in _INHERITED_SCHEMES:
            fix = f"put it on a node inside `{spec.op}`; a whole graph takes {listing(_INHERITED_SCHEMES)}"
            reporter.fail(written.location, f"`{scheme}` cuts up one op, but `{spec.op}` is a graph", fix)
        key, length = each(port_of, (written.key, written.length))
        return Parallel(scheme, written.location, written.parts, key, length)

    if spec.parallel and (spec.condition or spec.repeated_while):
        fix = f"put it on a node inside `{spec.op}`"
        reporter.report(spec.parallel.location, "a node with `if` or `while` cannot be cut up", fix)
    devices = (attempt(_devices, spec.device.value, reporter) if spec.device else None) or ()
    return Annotations(
        devices,
        spec.device.location if spec.device and devices else None,
        attempt(parallel, spec.parallel) if spec.parallel else None,
        spec.host,
        spec.component,
    )


def check_devices(node: Node, reporter: Reporter) -> None:
    """Placement decides the rest, once it knows which devices a build has."""
    program = node.call.program
    if not node.devices or any(has_body(program, device.kind) for device in node.devices):
        return
    languages = dict.fromkeys(body.language for body in program.passthrough)
    kinds = [kind for kind in DeviceKind if has_body(program, kind)]
    message = (
        f"`{node.name}` must run on {listing(node.devices)}, "
        f"but `{node.op}` has no `compute`, and a body only in {listing(languages, 'and')}"
    )
    wanted = node.devices[0].kind.language
    fix = f"place it on {listing(kinds)}, or give `{node.op}` a `compute` or a passthrough in `{wanted}`"
    reporter.report(node.device_location or node.location, message, fix)


def _devices(names: tuple[Text, ...], reporter: Reporter) -> tuple[Device, ...]:
    def parse(name: Text) -> list[Device]:
        if name.value == _ANY:
            return [Device(kind) for kind in DeviceKind]
        device = Device.parse(name.value)
        if device is None:
            fix = f"use `cpu`, `cuda`, `opencl` or `any`; `cuda:0` to `cuda:{MAX_ORDINAL}` pick among GPUs"
            reporter.fail(name.location, f"unknown device `{name}`", fix)
        return [device]

    devices = [device for meant in each(parse, names) for device in meant]
    return () if names[0].value == _ANY else tuple(dict.fromkeys(devices))
