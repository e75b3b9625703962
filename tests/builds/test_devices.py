"""Device code in the build: images, nvcc, and whom its errors are put down to."""

import subprocess

import numpy as np
import pytest

import opkiln
from opkiln.build import nvcc
from opkiln.build.compiler import compile_to
from opkiln.build.nvcc import Nvcc, parse_architectures
from opkiln.build.toolchain import Toolchain
from opkiln.emit.sources import Sources
from opkiln.target.isa import GENERIC
from support import require_tool, run_python

pytestmark = pytest.mark.usefixtures("quick_cc")

FILL = """\
op: fill
inputs:
  x: float32[N]
outputs:
  y: float32[N]
passthrough:
  - language: cuda
    threads: [N]
    function: |
      int64_t i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < N) y[i] = VALUE;
"""

PRINT_IMAGE = """
#include <stdio.h>
extern const char ok_image_text_0[], ok_image_text_0_end[];
int main(void) { return printf("%d %s", (int)(ok_image_text_0_end - ok_image_text_0), ok_image_text_0) < 0; }
"""


@pytest.fixture
def nvcc_runs(monkeypatch):
    """The arguments of each compilation by nvcc from now on."""
    require_tool("nvcc")
    runs = []
    run = Nvcc.run

    def spy(self, arguments, folder=None):
        runs.extend([arguments] * ("-fatbin" in arguments))
        return run(self, arguments, folder)

    monkeypatch.setattr(Nvcc, "run", spy)
    return runs


def test_opencl_text_is_linked_in_from_a_cache_with_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path / 'le "caché" \\'))
    sources = Sources({"kernels/text.0.cl": 'a\n"b"', "main.c": PRINT_IMAGE})
    program = compile_to(tmp_path / "program", sources, GENERIC, Toolchain.find())
    assert subprocess.check_output(program, text=True) == '5 a\n"b"'


def test_cuda_is_compiled_once_for_all_instruction_sets_and_then_cached(spec, tmp_path, nvcc_runs):
    spec.write_text(spec.read_text().replace("2 *", "11 *"))
    options = {"devices": "cuda,cpu", "cuda_arch": "sm_90"}
    built = opkiln.build(spec, tmp_path / "out", **options)
    opkiln.build(spec, tmp_path / "generic", isa="generic", **options)
    [arguments] = nvcc_runs
    assert {"--fmad=false", "-gencode=arch=compute_90,code=[sm_90,compute_90]"} <= set(arguments)
    assert built.devices == ("cpu", "cuda")
    assert run_python("import numpy, out; print(out.scale(numpy.ones(1, 'f'))[0])", cwd=tmp_path) == "11.0"


def test_an_error_in_a_cuda_passthrough_points_at_its_line(tmp_path):
    require_tool("nvcc")
    (tmp_path / "fill.yaml").write_text(FILL)
    with pytest.raises(opkiln.SpecError) as raised:
        opkiln.load(tmp_path / "fill.yaml", devices="cuda")
    [mistake] = raised.value.diagnostics
    assert (mistake.location.line, mistake.location.text.strip()) == (11, "if (i < N) y[i] = VALUE;")
    assert mistake.message == 'the CUDA compiler says: identifier "VALUE" is undefined'


def test_an_op_needs_a_body_for_one_of_the_devices(load_spec):
    spec = FILL.replace("cuda", "c").replace("    threads: [N]\n", "").partition("      int64_t")[0]
    spec += "      for (int64_t i = 0; i < N; i++) y[i] = 7;\n      return 0;\n"
    with pytest.raises(opkiln.SpecError, match="no body for the device opencl; it has only c"):
        load_spec(spec, devices="opencl")
    package = load_spec(spec, devices="cpu,opencl")
    x = np.zeros(2, np.float32)
    assert package.fill(x).tolist() == [7, 7]
    with pytest.raises(RuntimeError, match="no body for the device opencl"):
        package.fill(x, device="opencl")


def test_no_nvcc_is_one_line(spec, monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    with pytest.raises(opkiln.BuildError, match=r"\ANVCC names 'no-such-nvcc', which was not found: .*\Z"):
        opkiln.load(spec, devices=["cpu", "cuda"])


def test_cuda_home_is_honoured(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").touch(0o755)
    monkeypatch.delenv("NVCC", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert Nvcc.find().path == str(tmp_path / "bin/nvcc")


def test_nvcc_comes_from_a_wheel_where_the_machine_has_no_other(tmp_path):
    program = tmp_path / "nvidia/cu13/bin/nvcc"
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    code = """
        import site, sys
        from opkiln.build import nvcc
        site.getsitepackages = lambda: [sys.argv[1]]
        nvcc._USUAL = "absent"
        print(nvcc.Nvcc.find("sm_80").path)
    """
    assert run_python(code, tmp_path, env={"NVCC": "", "CUDA_HOME": "", "PATH": ""}) == str(program)


def test_architectures_are_those_named_else_those_present_else_the_default(monkeypatch):
    require_tool("nvcc")
    assert parse_architectures("sm_90, 8.0,120,80") == (80, 90, 120)
    monkeypatch.setattr(nvcc, "present_architectures", lambda: ())
    assert Nvcc.find().architecture_flags() == ("-gencode=arch=compute_80,code=[sm_80,compute_80]",)
    monkeypatch.setattr(nvcc, "present_architectures", lambda: (86, 990))
    older, newest = Nvcc.find().architecture_flags()
    assert older == "-gencode=arch=compute_86,code=sm_86"
    assert "990" not in newest
    monkeypatch.setattr(nvcc, "present_architectures", lambda: (30, 90))
    assert Nvcc.find().architecture_flags() == ("-gencode=arch=compute_90,code=[sm_90,compute_90]",)
    with pytest.raises(opkiln.BuildError, match="cannot compile for sm_30"):
        Nvcc.find("sm_30,sm_90").architecture_flags()
    with pytest.raises(opkiln.BuildError, match=r"cannot compile for sm_990: it has .*sm_80"):
        Nvcc.find("sm_990").architecture_flags()
