"""Whose fault a compiler's or linker's error is: a passthrough body's, the toolchain's, or opkiln's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from opkiln.build.compiler import Failure
from opkiln.build.toolchain import Toolchain
from opkiln.errors import BuildError
from opkiln.graph.model import GraphOp
from opkiln.ir.program import Op
from opkiln.ir.statements import Code, Opaque
from opkiln.spec import read_specs
from opkiln.spec.diagnostics import Diagnostic, Location, SpecError
from opkiln.spec.text import LINE_END

_ERROR = re.compile(r"(?P<place>.*?:\d+(?::\d+)?): (?:fatal )?error: (?P<message>.*)")
_NVCC_PLACE = re.compile(r"^(.+?)\((\d+)\): (?:catastrophic )?(?=error|note)(\w+)(?: #[\w-]+)?:")
_WARNING_FLAG = re.compile(r" \[-W[^\]]*\]$")
_MISSING_LIBRARY = re.compile(
    r"(?:cannot find -l|unable to find library -l|library not found for -l)([^\s:]+)"
)
_MISSING_SYMBOL = re.compile(r"undefined (?:reference to [`']|(?:hidden )?symbol: )(\w+)")
_SHOWN_LINES = 30


@dataclass(frozen=True)
class _Body:
    """A passthrough entry that is compiled at build time."""

    op: Op
    entry: Opaque

    @property
    def pieces(self) -> tuple[Code, ...]:
        return (self.entry.function, *([self.entry.preamble] if self.entry.preamble else []))

    def is_in(self, failure: Failure) -> bool:
        """Graphs name their kernels as they like, so the file's text tells."""
        lines = (line.strip() for line in LINE_END.split(self.entry.function.text))
        return self.entry.language == _language(failure).lower() and all(
            line in failure.text for line in lines
        )


def _language(failure: Failure) -> str:
    return "CUDA" if (failure.source or "").endswith(".cu") else "C"


def blame(failures: Sequence[Failure], ops: Sequence[Op], toolchain: Toolchain) -> SpecError | BuildError:
    used = [*ops, *(inner for op in ops if isinstance(op, GraphOp) for inner in op.ops.values())]
    bodies = [_Body(op, entry) for op in used for entry in op.programs[0].passthrough]
    mistakes: list[Diagnostic] = []
    for failure in failures:
        if failure.source is None:
            mistakes += _link_mistakes(
                failure.output, [body for body in bodies if body.entry.language == "c"]
            )
        else:
            mistakes += _compile_mistakes(failure, [body for body in bodies if body.is_in(failure)])
    return SpecError(mistakes) if mistakes else _not_the_specs(failures[0], toolchain)


def _compile_mistakes(failure: Failure, suspects: Sequence[_Body]) -> list[Diagnostic]:
    """An error in a header is put at the line of the spec that included it."""
    source, language = failure.source or "", _language(failure)
    pieces = [code for body in suspects for code in body.pieces]
    mistakes, outside = [], []
    last_mention = None
    for printed in failure.output.splitlines():
        line = _NVCC_PLACE.sub(r"\1:\2: \3:", printed)
        mention = _mention(line, pieces)
        last_mention = mention or last_mention
        if not (error := _ERROR.match(line)):
            continue
        message = _WARNING_FLAG.sub("", error["message"])
        if mention:
            mistakes.append(
                Diagnostic(mention, f"the {language} compiler says: {message}", _fix(message, language))
            )
        elif suspects:
            location = last_mention or suspects[0].entry.function.location
            where = "in the code around this" if error["place"].startswith(source) else f"at {error['place']}"
            text = f"the {language} compiler says, {where}: {message}"
            outside.append(
                Diagnostic(location, text, f"correct the {language} code, and check that its braces pair up")
            )
    # Errors beyond the spec's own lines mostly follow from an earlier one.
    return mistakes or outside[:1]


def _mention(line: str, pieces: Sequence[Code]) -> Location | None:
    """The place in `pieces` that a line of the compiler's output names."""
    for code in pieces:
        lead = r"(?:In file included from |\s+from )?"
        if found := re.match(rf"{lead}{re.escape(code.location.file)}:(\d+)(?::(\d+))?", line):
            for start in _line_starts(code):
                if start.line == int(found[1]):
                    return _word_at(start, int(found[2]) if found[2] else start.column)
    return None


def _line_starts(code: Code) -> Iterator[Location]:
    first = code.location
    yield first
    for number, text in enumerate(LINE_END.split(code.text.rstrip())[1:], first.line + 1):
        yield Location(first.file, number, first.column, " " * (first.column - 1) + text)


def _word_at(line: Location, column: int) -> Location:
    column = max(1, min(column, len(line.text) + 1))
    word = re.match(r"\w+", line.text[column - 1 :])
    return replace(line, column=column, width=word.end() if word else 1)


def _fix(message: str, language: str) -> str:
    if "No such file" in message or "file not found" in message:
        return "correct the header's name, or install the package that has it"
    if "implicit declaration" in message or "undeclared function" in message:
        return "correct the name, or include the function's header in `preamble`"
    if "undeclared" in message or "is undefined" in message:
        return "declare it, or use the name of one of the op's tensors, sizes or attrs"
    return f"correct the {language} code"


def _link_mistakes(output: str, bodies: Sequence[_Body]) -> Iterator[Diagnostic]:
    missing = set(_MISSING_LIBRARY.findall(output))
    for body in bodies:
        for library in body.entry.libraries:
            if library in missing or ("/" in library and f"{library}: No such file" in output):
                fix = "correct its name, install its development package, or add its folder to LIBRARY_PATH"
                yield Diagnostic(
                    _library_location(body, library), f"cannot find the library `{library}`", fix
                )
    for symbol in set(_MISSING_SYMBOL.findall(output)):
        # A call from a header's macro or inline function is not in the spec's text.
        uses = [use for body in bodies if (use := _first_use(symbol, body))]
        suspects = [body.entry.function.location for body in bodies if body.entry.preamble]
        for location in uses or ([] if symbol.startswith("ok_") else suspects[:1]):
            fix = "name the library that defines it in `libraries`, or define it in `preamble`"
            yield Diagnostic(location, f"the linker cannot find `{symbol}`", fix)


def _first_use(symbol: str, body: _Body) -> Location | None:
    for line in (line for code in body.pieces for line in _line_starts(code)):
        if found := re.search(rf"\b{symbol}\b", line.text):
            return _word_at(line, found.start() + 1)
    return None


def _library_location(body: _Body, library: str) -> Location:
    """Typed ops keep no place for a library's name, so this reads the spec again."""
    signature = body.op.signature
    for spec in read_specs([signature.location.file]).ops:
        for name in (name for entry in spec.passthrough for name in entry.libraries):
            if spec.name.value == signature.name and name.value == library:
                return name.location
    return body.entry.function.location


def _not_the_specs(failure: Failure, toolchain: Toolchain) -> BuildError:
    lines = failure.output.strip().splitlines()
    shown = "\n".join(lines[:_SHOWN_LINES] + ["..."] * (len(lines) > _SHOWN_LINES))
    step = f"compile {failure.source}" if failure.source else "link the kernels"
    language = _language(failure)
    return BuildError(
        f"'{toolchain if language == 'C' else 'nvcc'}' could not {step}:\n{shown}\n"
        f"If that compiler works on other {language} programs, this is a bug in opkiln: "
        "please report it with the spec."
    )
