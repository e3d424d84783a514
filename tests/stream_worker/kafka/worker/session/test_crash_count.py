import pytest

from riparian.stream_worker.kafka.worker import commit_metadata
from riparian.stream_worker.kafka.worker.commit_metadata import Crashes
from riparian.stream_worker.kafka.worker.gaps import TopicIds
from riparian.stream_worker.kafka.worker.session.crash_count import CrashCount


def test_only_other_processes_that_never_came_back_count_as_crashes():
    assert not CrashCount(CrashCount(Crashes(1)).count_this_process()).is_isolating
    assert CrashCount(Crashes(2, "another")).is_isolating
    assert not CrashCount(CrashCount(Crashes(4, "another")).without_this_process()).skips_model
    poisoned = CrashCount(Crashes(5, "another"))
    assert (poisoned.skips_model, poisoned.count_success(), poisoned.skips_model) == (True, Crashes(2), False)


@pytest.mark.parametrize(
    ("text", "crashes"),
    [
        ("riparian/1 3 ab12;input=i;state=s", Crashes(3, "ab12")),
        ("riparian/1 0;input=i;state=s", Crashes(0)),
        (";input=i;state=s", None),
    ],
)
def test_commit_metadata_keeps_its_stored_form(text, crashes):
    assert commit_metadata.encode(crashes, TopicIds("i", "s")) == text
    assert commit_metadata.decode(text) == (crashes, TopicIds("i", "s"))


@pytest.mark.parametrize(("text", "crashes"), [("riparian/1 2", Crashes(2)), ("", None), ("set by hand", None)])
def test_the_metadata_of_an_older_worker_or_an_operator_names_no_topics(text, crashes):
    assert commit_metadata.decode(text) == (crashes, TopicIds())
