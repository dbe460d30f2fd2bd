import os

from nvlinkmon.tools.bundle.outside import MOST_BYTES, log_excerpt


def test_a_long_log_keeps_whole_lines_from_both_ends(tmp_path):
    lines = [f"line {number:07} of the fabric manager" for number in range(200_000)]
    (tmp_path / "log").write_text("".join(f"{line}\n" for line in lines))
    text, gap = log_excerpt(tmp_path / "log", 30)
    head, tail = map(str.splitlines, text.split("# the middle of the log is left out here\n"))
    assert (head, tail, gap) == (lines[: len(head)], lines[-len(tail) :], None)
    assert abs(len(text) - MOST_BYTES) < 200


def test_a_pipe_that_nobody_writes_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "log")
    assert "not a regular file" in log_excerpt(tmp_path / "log", 30).gap
