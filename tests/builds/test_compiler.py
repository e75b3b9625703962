"""Compiling plain C through the object cache."""

import ctypes
import subprocess
from dataclasses import replace

import pytest

from opkiln import BuildError
from opkiln.build.compiler import CompilerError, compile_to
from opkiln.build.includes import rule_prerequisites
from opkiln.build.toolchain import Toolchain
from opkiln.emit.sources import Sources
from opkiln.target.isa import GENERIC, NEON
from support import require_c_library, require_tool

PROGRAM = {
    "main.c": '#include "lib/value.h"\nint main(void) { return value(); }\n',
    "lib/value.h": "int value(void);\n",
    "lib/value.c": '#include "value.h"\n#include "outer.h"\nint value(void) { return VALUE; }\n',
    "outer.h": '#include "inner.h"\n',
    "inner.h": "#ifndef VALUE\n#define VALUE 3\n#endif\n",
    "unused.h": "",
}


@pytest.fixture
def status_of(tmp_path, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path / "cache"))

    def build_and_run(files, cc=None, isa=GENERIC, **needs):
        program = compile_to(tmp_path / "program", Sources(files, **needs), isa, Toolchain.find(cc))
        return subprocess.run([program]).returncode

    return build_and_run


def test_only_files_that_include_a_changed_header_are_compiled_again(status_of, compiled):
    assert status_of(PROGRAM) == 3
    assert sorted(compiled) == ["main.c", "value.c"]
    compiled.clear()
    assert status_of(PROGRAM | {"unused.h": "#error"}) == 3
    assert compiled == []
    assert status_of(PROGRAM | {"inner.h": "#define VALUE 4\n"}) == 4
    assert compiled == ["value.c"]


def test_the_key_covers_flags_and_the_compiler(status_of, tmp_path):
    assert status_of(PROGRAM) == 3
    assert status_of(PROGRAM, isa=replace(GENERIC, flags=("-DVALUE=5",))) == 5
    assert status_of(PROGRAM, cc="cc -DVALUE=6") == 6
    wrapper = tmp_path / "my cc"
    for value in (7, 18):
        wrapper.write_text(f'#!/bin/sh\nexec cc -DVALUE={value} "$@"\n')
        wrapper.chmod(0o755)
        assert status_of(PROGRAM, cc=str(wrapper)) == value


def test_the_key_covers_headers_on_disk(status_of, tmp_path):
    folder = tmp_path / "héaders #1 $x"
    folder.mkdir()
    files = PROGRAM | {"inner.h": "#include <mine.h>\n"}
    for value in (8, 9):
        (folder / "mine.h").write_text(f"#define VALUE {value}\n")
        assert status_of(files, include_dirs=(str(folder),)) == value


def test_the_key_covers_static_libraries(status_of, tmp_path, monkeypatch):
    monkeypatch.setenv("LIBRARY_PATH", str(tmp_path))
    files = {name: PROGRAM[name] for name in ("main.c", "lib/value.h")}
    for value in (10, 11):
        (tmp_path / "mine.c").write_text(f"int value(void) {{ return {value}; }}\n")
        subprocess.run(["cc", "-c", "mine.c"], cwd=tmp_path, check=True)
        subprocess.run([require_tool("ar"), "rcs", "libmine.a", "mine.o"], cwd=tmp_path, check=True)
        assert status_of(files, libraries=("mine",)) == value


@pytest.mark.parametrize("part", ["files", "records"])
def test_a_damaged_cache_is_only_a_miss(status_of, tmp_path, part):
    status_of(PROGRAM)
    for path in (tmp_path / "cache" / part).glob("*/*"):
        path.write_bytes(path.read_bytes()[:20])
    assert status_of(PROGRAM) == 3


def test_every_file_that_fails_is_reported(status_of):
    with pytest.raises(CompilerError) as caught:
        status_of({"a.c": "int a = missing_a;", "b.c": "int b(void) { return undeclared(); }"})
    assert [failure.source for failure in caught.value.failures] == ["a.c", "b.c"]
    assert "a.c:1:9: error" in str(caught.value)


def test_a_library_may_not_have_undefined_symbols(tmp_path):
    source = '__attribute__((visibility("default"))) int answer(void) { return other(); }\n'
    toolchain = Toolchain.find("cc")
    with pytest.raises(CompilerError, match="other"):
        compile_to(
            tmp_path / "a.so", Sources({"a.c": "int other(void);" + source}), GENERIC, toolchain, shared=True
        )
    whole = Sources({"a.c": "int other(void) { return 42; }" + source})
    assert ctypes.CDLL(compile_to(tmp_path / "a.so", whole, GENERIC, toolchain, shared=True)).answer() == 42


def test_cross_compiling(tmp_path):
    require_c_library(["aarch64-linux-gnu-gcc"])
    toolchain = Toolchain.find(require_tool("aarch64-linux-gnu-gcc"))
    program = compile_to(tmp_path / "program", Sources(PROGRAM), NEON, toolchain, flags=["-static"])
    assert subprocess.run([require_tool("qemu-aarch64"), program]).returncode == 3


@pytest.mark.parametrize(
    ("cc", "message"),
    [
        ("no-such-compiler -O3", "'no-such-compiler' was not found: install gcc or clang"),
        ("cc 'open", "cannot read CC"),
        ("cc -ffast-math", "would change the kernels' results"),
    ],
)
def test_a_bad_cc_is_refused(monkeypatch, cc, message):
    monkeypatch.setenv("CC", cc)
    with pytest.raises(BuildError, match=message):
        Toolchain.find()


def test_make_rules_are_unescaped():
    assert rule_prerequisites("object: a\\ b.c \\\n /c\\#d/e$$.h f:g.h\n") == ["a b.c", "/c#d/e$.h", "f:g.h"]
