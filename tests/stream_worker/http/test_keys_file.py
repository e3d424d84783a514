import pytest

from riparian import RiparianError
from riparian.stream_worker.http.keys import Keys
from riparian.stream_worker.http.settings import HttpSettings

SECRET = "s3cret-0123456789"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_keys_file_as_windows_saves_it_is_read(tmp_path, encoding):
    (tmp_path / "keys").write_bytes("# ours\r\nrené 0123456789abcdef\r\n".encode(encoding))
    assert Keys(HttpSettings(keys_file=str(tmp_path / "keys"))).caller("0123456789abcdef").name == "rené"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"ops {SECRET} amdin", "line 2: word 3 is no role"),
        (f"ops {SECRET} admin {SECRET}", "line 2: word 4 is no role"),
        (f"ops {SECRET} tasks=a, b", "line 2: word 3: list the tasks once and without spaces"),
        (f"ops {SECRET} tasks=a tasks=b", "line 2: word 4: list the tasks once"),
        (f"{SECRET} admin", "line 2: write KEY, or NAME KEY"),
        (f"{SECRET} tasks=support,payments", "line 2: write KEY, or NAME KEY"),
        (f"{SECRET}\nops {SECRET} admin", "line 3: its key has other roles in .*line 2"),
    ],
)
def test_a_bad_role_stops_the_start_with_its_line_and_without_its_key(tmp_path, text, message):
    (tmp_path / "keys").write_text(f"# ours\n{text}")
    with pytest.raises(RiparianError, match=message) as caught:
        Keys(HttpSettings(keys_file=str(tmp_path / "keys")))
    assert SECRET not in str(caught.value).replace(str(tmp_path), "")


def test_a_key_of_the_environment_has_no_roles(monkeypatch):
    monkeypatch.setenv("RIPARIAN_API_KEYS", f"ops {SECRET} admin")
    with pytest.raises(RiparianError, match=r"entry 1: .*Only a key in the keys file can have roles"):
        Keys(HttpSettings())


@pytest.mark.parametrize("text", [f"ops {SECRET} admin taks=a", f"ops {SECRET} admin\nops {SECRET}"])
def test_a_key_whose_roles_become_unclear_is_revoked(tmp_path, text):
    (tmp_path / "keys").write_text(f"ops {SECRET} admin")
    keys = Keys(HttpSettings(keys_file=str(tmp_path / "keys")))
    caller = keys.caller(SECRET)
    (tmp_path / "keys").write_text(text)
    keys.refresh()
    assert (caller.is_revoked, keys.caller(SECRET)) == (True, None)
