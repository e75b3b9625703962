"""The order in which a graph's nodes run. Nothing here recurses, since a chain may be very long."""

from collections.abc import Iterator, Mapping, Sequence

from opkiln.frontend.mistakes import Reporter
from opkiln.graph.reading.wiring import WiredNode

Edges = Mapping[str, Sequence[str]]

_MAX_LISTED = 24  # nodes of a cycle


def ordered(nodes: Sequence[WiredNode], reporter: Reporter) -> list[WiredNode]:
    """Leaves out the nodes that are in a cycle, or that follow one."""
    by_name = {node.name: node for node in nodes}
    before = {node.name: list(dict.fromkeys(str(wire.producer) for wire in node.edges)) for node in nodes}
    following: dict[str, list[str]] = {name: [] for name in by_name}
    for name, earlier in before.items():
        for other in earlier:
            following[other].append(name)

    depths = _depths(before, following)
    for cycle in _cycles(before, depths):
        _report_cycle([by_name[name] for name in cycle], reporter)
    following = {
        name: [n for n in later if n in depths] for name, later in following.items() if name in depths
    }
    return [by_name[name] for name in _chains_together(before, following, depths)]


def _depths(before: Edges, following: Edges) -> dict[str, int]:
    """The length of the longest path to each node that has one."""
    waiting = {name: len(earlier) for name, earlier in before.items()}
    ready = [name for name, count in waiting.items() if not count]
    depths: dict[str, int] = {}
    while ready:
        name = ready.pop()
        depths[name] = max((depths[other] + 1 for other in before[name]), default=0)
        for later in following[name]:
            waiting[later] -= 1
            if not waiting[later]:
                ready.append(later)
    return depths


def _chains_together(before: Edges, following: Edges, depths: Mapping[str, int]) -> list[str]:
    """Runs each node only when another needs it, longest path first, so that few values are alive at once.

    A node that nothing follows runs as soon as it can, since that may free its inputs.
    """
    done: dict[str, None] = {}
    waiting = {name: len(before[name]) for name in following}
    pending = [name for name in reversed(list(following)) if not following[name]]
    while pending:
        name = pending.pop()
        if name in done:
            continue
        if waiting[name]:
            needed = sorted((other for other in before[name] if other not in done), key=lambda n: -depths[n])
            pending += [name, *reversed(needed)]
            continue
        done[name] = None
        for later in reversed(following[name]):
            waiting[later] -= 1
            if not waiting[later] and not following[later]:
                pending.append(later)
    return list(done)


def _cycles(before: Edges, acyclic: Mapping[str, int]) -> Iterator[list[str]]:
    """Each in the direction of its edges, from the node that the file has first."""
    position = {name: number for number, name in enumerate(before)}
    seen = set(acyclic)
    for name in before:
        path: list[str] = []
        while name not in seen:
            seen.add(name)
            path.append(name)
            name = next(other for other in before[name] if other not in acyclic)
        if name in path:
            cycle = path[path.index(name) :][::-1]
            first = cycle.index(min(cycle, key=position.__getitem__))
            yield cycle[first:] + cycle[:first]


def _report_cycle(cycle: Sequence[WiredNode], reporter: Reporter) -> None:
    closing = next(wire for wire in cycle[0].edges if wire.producer == cycle[-1].name)
    names = [f"`{node.name}`" for node in (*cycle, cycle[0])]
    if len(names) > _MAX_LISTED:
        names[_MAX_LISTED // 2 : -_MAX_LISTED // 2] = [f"({len(names) - _MAX_LISTED} more)"]
    fix = "remove one of these edges: no node can need its own result, through `inputs` or `after`"
    reporter.report(closing.text.location, f"the nodes form a cycle: {' -> '.join(names)}", fix)
