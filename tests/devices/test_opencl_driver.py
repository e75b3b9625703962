"""The OpenCL driver by itself, on a real device."""

import os
import subprocess
from pathlib import Path

import pytest

from opkiln.build.compiler import compile_to
from opkiln.build.toolchain import Toolchain
from opkiln.emit.devices import device_sources, probe_sources
from opkiln.emit.sources import Sources
from opkiln.target.devices import DeviceKind
from opkiln.target.isa import GENERIC

RESULTS = "0 22 23 1;0 42 43 1;0 62 63 1;"


def build(path, sources):
    return compile_to(path, sources, GENERIC, Toolchain.find(), flags=["-O0"])


def run(*command, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120).stdout


@pytest.fixture(scope="module")
def program(opencl, tmp_path_factory):
    main = Sources({"main.c": Path(__file__).with_name("opencl_driver.c").read_text()})
    return build(tmp_path_factory.mktemp("opencl") / "driver", device_sources([DeviceKind.OPENCL]) | main)


def test_binaries_are_cached_and_a_bad_cache_is_harmless(program, tmp_path):
    cache = tmp_path / "new folder"
    assert run(program, OPKILN_CACHE_DIR=cache) == RESULTS
    (binary,) = (cache / "opencl").iterdir()
    whole, inode = binary.read_bytes(), binary.stat().st_ino
    assert run(program, OPKILN_CACHE_DIR=cache) == RESULTS
    assert binary.stat().st_ino == inode

    damaged = whole[:40] + bytes(200) + whole[240:]
    binary.write_bytes(damaged)
    assert run(program, OPKILN_CACHE_DIR=cache) == RESULTS
    assert binary.read_bytes() != damaged
    assert run(program, OPKILN_CACHE_DIR=binary / "not a folder") == RESULTS


def test_failures_are_explained_and_leave_the_device_usable(program):
    output = run(program, "failures")
    for part in (
        "4 OpenCL has no device 15: this machine has",
        "has not enough memory for 1125899906842624 bytes",
        "4 OpenCL device 0 lacks some memory that shift was given",
        "4 OpenCL could not compile demo for device 0",
        "undeclared_name",
        "4 OpenCL cannot be used after a fork",
    ):
        assert part in output
    assert output.endswith(RESULTS)


def test_the_probe_lists_devices_or_says_why_not(opencl, tmp_path):
    probe = build(tmp_path / "probe", probe_sources())
    rows = [line.split("\t") for line in run(probe, CUDA_VISIBLE_DEVICES="").splitlines()]
    assert rows[0][:2] == ["cuda", "-"] and rows[1][:2] == ["opencl", "0"] and int(rows[1][4]) > 0
    (tmp_path / "none").mkdir()
    assert "opencl\t-\tOpenCL finds no device" in run(probe, OCL_ICD_VENDORS=tmp_path / "none")
