"""`Text.locate` finds each part of a value in the file, whatever the scalar's style."""

import re

import pytest

HEAD = "op: f\noutputs:\n  y: float32[N]\ncompute: y[i] = 1\nrequires:\n"

STYLES = {
    "plain": "  - one + two  # three\n",
    "plain, folded": "  - one +   \n      two\n\n\n    + three\n",
    "single quotes": "  - 'one == ''é'' or two\n     or ''three'''\n",
    "double quotes": '  - "one\\n\\"two\\" \\u00e9\\x41\\U0001F600 three\\\\ four"\n',
    "double quotes, folded": '  - "one \\\n     \\ two\n\n     three\\ \n   four\\\n\n  five"\n',
    "literal": "  - |  # zero\n\n    one = '😀' + two\n\n      \n        three\n    four\n\n",
    "literal with indicators": "  - |2-\n      one\n    two\n",
    "folded": "  - >\n    one\n    two\n\n    three\n      four\n    five\n",
    "anchor and tag": "  - &a !!str  # zero\n    one + two\n",
    "flow": "  ['one + two']\n",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("item", STYLES.values(), ids=STYLES)
def test_each_word_is_found_where_the_file_has_it(read_op, item, newline):
    file_lines = (HEAD + item).split("\n")
    (text,) = read_op(newline.join(file_lines)).requires
    words = [
        (word[0], text.locate(number, word.start(), len(word[0])))
        for number, line in enumerate(text.value.split("\n"), 1)
        for word in re.finditer("one|two|three|four|five", line)
    ]
    assert len(words) >= 2
    for word, place in words:
        assert place.text == file_lines[place.line - 1]
        assert (place.column, place.width) == (place.text.index(word) + 1, len(word))


def test_positions_past_the_end_stay_in_the_body(read_op):
    (text,) = read_op(HEAD + "  - |\n    one +\n    two\ndoc: after\n").requires
    places = [text.locate(1, 99), text.locate(9, 0), text.locate(1, 4, 99), text.location]
    assert [(at.line, at.column, at.width) for at in places] == [(7, 10, 1), (8, 8, 1), (7, 9, 1), (7, 5, 5)]
