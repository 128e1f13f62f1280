import re

from hypothesis import given
from hypothesis import strategies as st

from ctgd.panes.plaintext import PlainText

PIECES = [b"a", b"\n", b"\r\n", b"\x1b[31m", b"\x1b[2J", b"\x1b]0;title\x07", b"\x1bP+q\x1b\\", "é".encode(), b"\x1b(B"]
JUNK = [b"\x1b", b"[", b"]", b"\x07", b"\xc2", b"\x9b", b"m", b"1", b"\x00", b"\r"]


@given(st.lists(st.sampled_from(PIECES)).map(b"".join), st.integers(1, 9), st.booleans())
def test_the_result_does_not_depend_on_where_the_stream_is_cut(data, size, keep_color):
    piecewise = PlainText(keep_color)
    pieces = [piecewise.filter(data[start : start + size]) for start in range(0, len(data), size)]
    assert b"".join(pieces) == PlainText(keep_color).filter(data)


@given(st.lists(st.sampled_from(PIECES + JUNK)).map(b"".join))
def test_nothing_but_colour_is_left_to_act_on_a_terminal(data):
    shown = re.sub(rb"\x1b\[[0-9;:]*m", b" ", PlainText(keep_color=True).filter(data))
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", shown.decode(errors="replace"))
