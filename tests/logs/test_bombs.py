"""Small files that expand into junk are refused after little work, and real logs are not."""

import random
import tracemalloc

import pytest
import zstandard

from compressbench.errors import FileError
from tests.logs.lines import jsonl, read, reply, user

LOG = jsonl([user("u", None), reply("a", "u")])
NOISE = jsonl([user("n", None, random.Random(0).randbytes(2**20).hex())])


def bomb(start, filler, mebibytes=200):
    packer = zstandard.ZstdCompressor(level=1).compressobj()
    block = filler * (2**20 // len(filler))
    return b"".join(
        [packer.compress(start), *(packer.compress(block) for _ in range(mebibytes)), packer.flush()]
    )


def peak_of_refusal(folder, content):
    tracemalloc.start()
    try:
        with pytest.raises(FileError):
            read(folder, content)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"", b"\0"),
        (b"", b" "),
        (b"", b"\n"),
        (b'{"a": "', b"x"),
        (b"[\n", b"{},\n"),
        (LOG, b'{"type":"x"}\n'),
        (LOG + b'{"a": "', b"x"),
        (NOISE + b'{"a": "', b"x"),
    ],
    ids=range(8),
)
def test_junk_is_refused_in_little_memory(tmp_path, start, filler):
    assert peak_of_refusal(tmp_path, bomb(start, filler)) < 120 * 2**20


def test_plain_junk_is_not_held_in_memory(tmp_path):
    assert peak_of_refusal(tmp_path, b"x" * 2**24) < 2**21
    with pytest.raises(FileError, match="nearly all blank"):
        read(tmp_path, LOG + b"\n" * 2**20)


@pytest.mark.parametrize("held", [b"", b" "])
def test_endless_frames_are_refused(tmp_path, held):
    with pytest.raises(FileError, match="next to nothing"):
        read(tmp_path, zstandard.compress(LOG) + zstandard.compress(held) * 100_000)


def test_a_line_of_endless_values_is_one_broken_line(tmp_path):
    assert "line 3" in read(tmp_path, zstandard.compress(LOG + b'""' * 2**22)).notes[0]


def test_a_log_of_many_like_lines_is_read(tmp_path):
    log = zstandard.compress(LOG + jsonl([{"type": "progress", "data": list(range(20))}]) * 20_000)
    assert len(read(tmp_path, log).calls) == 1


def test_a_log_with_a_long_repetitive_result_is_read(tmp_path):
    log = zstandard.compress(LOG + jsonl([user("v", "a", "row 1\n" * 3_000_000)]))
    assert len(read(tmp_path, log).messages[-1].text) == 18_000_000
