"""Which files a C source needs."""

import posixpath
import re
from collections.abc import Mapping

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
# In a Makefile rule, a backslash keeps a space or a hash inside a name.
_RULE_WORD = re.compile(r"(?:\\[ #]|\S)+")


def rendered_includes(source: str, files: Mapping[str, str]) -> dict[str, str]:
    """`source` and those of `files` that it includes, directly or not, under any `#if`."""
    found: dict[str, str] = {}
    pending = [source]
    while pending:
        name = pending.pop()
        if name in files and name not in found:
            found[name] = files[name]
            for included in _INCLUDE.findall(files[name]):
                beside = posixpath.join(posixpath.dirname(name), included)
                pending += [posixpath.normpath(beside), posixpath.normpath(included)]
    return found


def rule_prerequisites(rule: str) -> list[str]:
    """The files in a rule that the compiler wrote for `-MD`."""
    words = _RULE_WORD.findall(rule.replace("\\\n", " ").partition(":")[2])
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
