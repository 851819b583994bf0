import errno
import fcntl

import pytest

from xvecflow.errors import InputError
from xvecflow.formats.locks import lock_file


def test_a_lock_excludes_others_until_its_file_is_closed(tmp_path):
    with (tmp_path / "lock").open("a") as second:
        with (tmp_path / "lock").open("a") as first:
            assert lock_file(first, wait=True)
            assert not lock_file(second, wait=False)
        assert lock_file(second, wait=False)


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with (
        (tmp_path / "lock").open("a") as file,
        pytest.raises(InputError, match=r"lock: cannot be locked.*Lustre"),
    ):
        lock_file(file, wait=False)
