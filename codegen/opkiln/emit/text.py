"""Users' text, made safe for the place in C where it goes."""

import re


def c_string(text: str) -> str:
    """A string literal. Octal escapes keep it ASCII, and `?` is escaped because of trigraphs."""
    pieces = []
    for byte in text.encode(errors="replace"):
        character = chr(byte)
        if character in '"\\?':
            pieces.append("\\" + character)
        else:
            pieces.append(character if " " <= character <= "~" else f"\\{byte:03o}")
    return '"' + "".join(pieces) + '"'


def c_comment(text: str) -> str:
    """One line that can stand between `/*` and `*/`."""
    line = "".join(character if character.isprintable() else " " for character in text).rstrip()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)
