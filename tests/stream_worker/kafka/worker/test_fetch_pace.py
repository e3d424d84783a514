import pytest

from riparian.stream_worker.kafka.worker.fetch_pace import AT_ONCE, GATHERING, FetchPace


@pytest.mark.parametrize(("rate", "expected"), [(10, AT_ONCE), (150, AT_ONCE), (300, GATHERING), (50_000, GATHERING)])
def test_only_a_busy_stream_has_its_records_gathered_and_only_while_it_lasts(rate, expected):
    now = [0.0]
    pace = FetchPace(lambda: now[0])
    for _ in range(rate):
        now[0] += 1 / rate
        last = pace.after(1)
    assert last == expected
    now[0] += 1
    assert pace.after(0) == AT_ONCE
