"""`devices`: what this machine can build for and run on, and why not."""

import json
from dataclasses import asdict

from rich.text import Text

from opkiln.build.machine import Present, survey
from opkiln.cli.display import console
from opkiln.cli.words import count
from opkiln.target.devices import DeviceKind

_YES, _NO = ("yes", "green"), ("no ", "red")


def report_devices(*, as_json: bool) -> None:
    surveys = [survey(kind) for kind in DeviceKind]
    if as_json:
        print(json.dumps([asdict(each) | {"can_run": bool(each.devices)} for each in surveys], indent=2))
        return
    out = console()
    for each in surveys:
        out.print(Text(each.kind, "bold"))
        out.print(Text.assemble("  build  ", _YES if each.can_build else _NO, "  ", each.builder))
        for device in each.devices:
            out.print(Text.assemble("  run    ", _YES, "  ", _description(device)))
        for problem in each.problems:
            out.print(Text.assemble("  run    ", _NO, "  ", problem))


def _description(device: Present) -> str:
    parts = [device.name, count(device.processors, "processor")]
    if device.memory_bytes:
        parts.append(f"{device.memory_bytes / 2**30:.1f} GiB")
    if not device.has_float64:
        parts.append("no float64")
    return f"{device.device}: {', '.join(parts)}"
