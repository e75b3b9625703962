"""Runs the examples of README.md and docs/, each page from top to bottom in a folder of its own.

| block | what happens |
| --- | --- |
| `yaml` with a spec | saved under the name in its first line's comment, or its own; it must pass `check` |
| `c` with a name in its first line's comment | saved |
| `diff` | applied to the last spec, which until then may have mistakes |
| `python` | run |
| `pycon` | run, and held against its output |
| `console` | its `opkiln` commands are run, and held against their output, in which `…` matches anything |

`specs` there is the standard library's folder, and `generated` its package.
"""

import doctest
import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pytest

from opkiln import SpecError
from opkiln.cli.plans import check_specs
from support import ROOT, quick_compiler, require_module

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FENCE = re.compile(r"^(?P<margin> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=margin)```$", re.M | re.S)
FILE_NAME = re.compile(r"(?:#|/\*|//) *([\w/-]+\.(?:yaml|yml|h))\b")
OP_NAME = re.compile(r"^(?:op|graph): *(\w+)", re.M)
LINK = re.compile(r"\]\((?![a-z]+:)([^)\s]+)\)")


@dataclass(frozen=True)
class Block:
    page: Path
    line: int  # of the opening fence
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(page, text.count("\n", 0, match.start()) + 1, match["language"], textwrap.dedent(match["text"]))
        for match in FENCE.finditer(text)
    ]


def matches(shown, printed):
    """A `…` alone on its line stands for any lines, and elsewhere for any part of one line."""
    pattern = "".join(
        r"(?:.*\n)*" if line.strip() == "…" else ".*".join(map(re.escape, line.split("…"))) + "\n"
        for line in shown.rstrip().splitlines()
    )
    lines = "".join(line.rstrip() + "\n" for line in printed.rstrip().splitlines())
    return re.fullmatch(pattern, lines) is not None


class Reader:
    """Does what a page says, in the current folder."""

    def __init__(self):
        self.names = {"__name__": "__main__"}
        self.specs = []

    def follow(self, blocks):
        actions = {
            "yaml": self.save_spec,
            "c": self.save_header,
            "diff": self.edit_spec,
            "python": self.run_code,
            "pycon": self.run_prompts,
            "console": self.run_commands,
        }
        for block in blocks:
            if block.language in actions:
                actions[block.language](block)
        for spec in self.specs:
            assert check_specs([str(spec)], None)

    def save_spec(self, block):
        if op := OP_NAME.search(block.text):
            named = FILE_NAME.match(block.text)
            path = Path(named[1] if named else f"{op[1]}.yaml")
            if path in self.specs:
                check_specs([str(path)], None)
            self.specs.append(path)
            self.save(path, block)

    def save_header(self, block):
        if named := FILE_NAME.match(block.text):
            self.save(Path(named[1]), block)

    def save(self, path, block):
        assert path.resolve().is_relative_to(Path.cwd()), f"{block}: {path} is outside the page's folder"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.text, encoding="utf-8")

    def edit_spec(self, block):
        lines = block.text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        text = self.specs[-1].read_text(encoding="utf-8")
        assert text.count(old) == 1, f"{block}: the diff does not fit {self.specs[-1]}"
        self.specs[-1].write_text(text.replace(old, new), encoding="utf-8")

    def run_code(self, block):
        # The blank lines make a traceback point into the page.
        exec(compile("\n" * block.line + block.text, str(block.page), "exec"), self.names)

    def run_prompts(self, block):
        page = block.page
        session = doctest.DocTestParser().get_doctest(
            block.text, self.names, page.name, str(page), block.line
        )
        report = []
        result = doctest.DocTestRunner(verbose=False).run(session, out=report.append, clear_globs=False)
        assert result.attempted > 0, f"{block}: no `>>>` prompt"
        assert result.failed == 0, "".join(report)
        self.names = session.globs

    def run_commands(self, block):
        for entry in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
            command, _, shown = entry.partition("\n")
            program, *arguments = shlex.split(command, comments=True)
            if program != "opkiln" or is_slow(arguments):
                continue
            result = subprocess.run(
                [sys.executable, "-m", "opkiln", *arguments],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                timeout=300,
            )
            problem = f"{block}: `{command}` printed\n{result.stdout}"
            assert matches(shown, result.stdout) if shown.strip() else result.returncode == 0, problem


def is_slow(arguments):
    """Timing, and compiling the whole library, which has tests of its own."""
    return arguments[0] == "bench" or (arguments[0] in ("build", "verify") and "specs" in arguments)


@pytest.fixture
def folder(tmp_path, monkeypatch, sampled_specs):
    (tmp_path / "specs").symlink_to(sampled_specs)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    # Another page may build a package of the same name.
    built = {path.name for path in tmp_path.iterdir() if (path / "__init__.py").exists()}
    for name in [name for name in sys.modules if name.partition(".")[0] in built]:
        del sys.modules[name]


@each_page
def test_examples_work_as_shown(page, folder, monkeypatch, request):
    blocks = blocks_of(page)
    code = "".join(block.text for block in blocks if block.language in ("python", "pycon"))
    for module in sorted(set(re.findall(r"\b(?:import|from) (torch|jax|dask|onnxruntime|onnx)\b", code))):
        require_module(module)
    if re.search(r"\b(from|import) generated\b", code):
        monkeypatch.setitem(sys.modules, "generated", request.getfixturevalue("library"))
    with quick_compiler():
        Reader().follow(blocks)


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ +(.+)", prose_of(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors_of(target))


@each_page
def test_relative_links_resolve(page):
    links = LINK.findall(re.sub(r"`[^`\n]*`", "", prose_of(page)))
    assert [link for link in links if not resolves(page, link)] == []


@pytest.mark.parametrize(
    "text",
    [
        "```yaml\nop: no_body\noutputs:\n  y: float32[]\n```",
        "```python\nassert 1 == 2\n```",
        "```pycon\n>>> 1 + 1\n3\n```",
        "```console\n$ opkiln new first\nWrote second.yaml. Next:\n…\n```",
    ],
    ids=["yaml", "python", "pycon", "console"],
)
def test_a_wrong_example_is_caught(text, folder):
    page = folder / "page.md"
    page.write_text(text, encoding="utf-8")
    with pytest.raises((AssertionError, SpecError)):
        Reader().follow(blocks_of(page))
