import asyncio
import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_kuberay.dashboard.driver_log import DriverLog, Mask
from airflow_kuberay.dashboard.log_throttle import BURST_BYTES, BYTES_PER_SECOND, Throttle
from airflow_kuberay_runtime import MAX_RESULT_BYTES, set_result


def read(*connections, secrets=(), entrypoint="", shown_bytes=0):
    """Each connection is a list of chunks, and starts from the log's first byte as Ray's do."""
    shown = []
    log = DriverLog(shown.append, Mask(secrets), entrypoint, shown_bytes)

    async def stream(chunks):
        for chunk in chunks:
            yield chunk

    for chunks in connections:
        asyncio.run(log.read(stream(chunks)))
    log.finish()
    return log, "\n".join(shown).split("\n") if shown else []


@given(st.lists(st.text("abé✓ ", min_size=1).filter(str.strip)), st.integers(1, 9), st.lists(st.integers(0, 99)))
def test_each_line_shows_once_however_the_log_is_cut(lines, chunk_size, cuts):
    whole = "\n".join(lines).encode()
    parts = [whole[:cut] for cut in cuts] + [whole]
    connections = [[part[at : at + chunk_size] for at in range(0, len(part), chunk_size)] for part in parts]
    assert read(*connections)[1] == lines


def test_a_later_watch_skips_what_was_shown_and_still_finds_the_result():
    first, _ = read([b"AIRFLOW_RAY_RESULT=1\none\n"])
    second, shown = read([b"AIRFLOW_RAY_RESULT=1\none\ntwo\n"], shown_bytes=first.shown_bytes)
    assert (shown, second.result) == (["two"], "1")


@pytest.mark.parametrize(
    ("text", "entrypoint", "result"),
    [
        (b"AIRFLOW_RAY_RESULT=1\nAIRFLOW_RAY_RESULT=2\nbye", "", "2"),
        (b"50%\rAIRFLOW_RAY_RESULT=1", "", "1"),
        (b"\xff\xfe\nAIRFLOW_RAY_RESULT=1\n", "", "1"),
        (b"(task pid=1) AIRFLOW_RAY_RESULT=1\n", "", None),
        (b"Running: x '\nAIRFLOW_RAY_RESULT=9\n'\n", "x '\nAIRFLOW_RAY_RESULT=9\n'", None),
    ],
)
def test_the_result_is_the_drivers_last_marked_line(text, entrypoint, result):
    assert read([text], entrypoint=entrypoint)[0].result == result


def test_an_oversized_result_is_not_cut_short():
    log, _ = read([b"AIRFLOW_RAY_RESULT=", *[b"1" * 65536] * 3, b"\n"])
    assert (log.result, log.result_too_large) == (None, True)


def test_secrets_are_masked_across_chunks_and_lines():
    _, shown = read([b"a hunt", b"er2 b\nline-one\n"], secrets=["hunter2", "line-one\nline-two"])
    assert shown == ["a *** b", "***"]


def test_a_flood_is_thinned_out_with_an_honest_count_and_its_end_is_shown():
    shown, now = [], 0
    throttle = Throttle(shown.append, clock=lambda: now)
    for number in range(5000):
        now += throttle.offer([f"{number:01000}"] * 2) + 0.001
    throttle.finish()
    lines = "\n".join(shown).splitlines()
    left_out = [int(line[1:].split()[0]) for line in lines if line.startswith("[")]
    assert len(lines) - len(left_out) + sum(left_out) == 10_000
    assert int(lines[-1]) == 4999
    assert BURST_BYTES * 0.8 < sum(map(len, lines)) < BURST_BYTES + now * BYTES_PER_SECOND + 60_000


def test_set_result_is_read_back(capsys):
    print("unfinished", end="")
    set_result({"day": date(2026, 1, 2), "text": "a\nb"})
    log, _ = read([capsys.readouterr().out.encode()])
    assert json.loads(log.result) == {"day": "2026-01-02", "text": "a\nb"}


@pytest.mark.parametrize(
    ("value", "message"), [("x" * MAX_RESULT_BYTES, "its location"), (object(), "must be JSON")], ids=["large", "odd"]
)
def test_set_result_refuses_what_cannot_come_back(value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        set_result(value)
