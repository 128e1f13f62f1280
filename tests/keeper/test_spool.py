import contextlib
import os
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from ctgd.keeper import spool

LIMIT = 1 << 20
WRITES = st.lists(st.tuples(st.sampled_from([spool.STDOUT, spool.STDERR]), st.integers(1, 65536)), max_size=120)


def read_all(reader):
    return [chunk for chunks in iter(reader.read, None) for chunk in chunks]


@contextlib.contextmanager
def written(writes, keep_from=None):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        writer, truth = spool.SpoolWriter(LIMIT), bytearray()
        for number, (kind, size) in enumerate(writes):
            truth += bytes([number]) * size
            writer.write(kind, bytes(truth[-size:]), keep_from)
        writer.skip(0)
        yield directory, truth


@settings(max_examples=40)
@given(WRITES, st.floats(0, 1))
def test_every_byte_is_either_read_at_its_offset_or_counted_in_a_gap(writes, fraction):
    with written(writes * 2) as (directory, truth):
        position = int(len(truth) * fraction)
        for chunk in read_all(spool.SpoolReader(directory, position)):
            position += chunk.gap_bytes
            assert chunk.data == truth[position : chunk.next_offset]
            position = chunk.next_offset
        assert position == len(truth)
        assert sum(entry.stat().st_size for entry in os.scandir(directory)) <= LIMIT


def test_the_head_and_the_tail_are_kept():
    with written([(spool.STDOUT, 50_000)] * 100) as (directory, _):
        chunks = read_all(spool.SpoolReader(directory))
    assert (chunks[0].gap_bytes, chunks[0].data[0], chunks[-1].data[-1]) == (0, 0, 99)
    assert sum(bool(chunk.gap_bytes) for chunk in chunks) == 1


def test_unread_bytes_outrank_the_cap():
    with written([(spool.STDOUT, 50_000)] * 100, keep_from=0) as (directory, truth):
        assert b"".join(chunk.data for chunk in read_all(spool.SpoolReader(directory))) == truth
