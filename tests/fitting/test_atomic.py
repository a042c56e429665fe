import os
import stat
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jaxlogreg.fitting.atomic import replacing

posix = pytest.mark.skipif(os.name != "posix", reason="uses locks and /dev/fd")


def test_a_new_file_has_the_permissions_of_any_other(tmp_path):
    with replacing(tmp_path / "out.csv.gz") as temporary:
        assert temporary.name.endswith(".csv.gz")
        temporary.write_text("new")
        assert not (tmp_path / "out.csv.gz").exists()
    (tmp_path / "plain").write_text("")
    assert (tmp_path / "out.csv.gz").read_text() == "new"
    assert (tmp_path / "out.csv.gz").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_failure_keeps_the_old_file_and_leaves_nothing(tmp_path):
    target = tmp_path / "out"
    target.write_text("old")

    def write_half():
        with replacing(target) as temporary:
            temporary.write_text("ha")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert target.read_text() == "old"
    assert os.listdir(tmp_path) == ["out"]


def test_a_link_is_followed_and_a_private_file_stays_private(tmp_path):
    target, link = tmp_path / "out", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_errors_name_the_target(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/out"), replacing(tmp_path / "absent/out"):
        pass
    with pytest.raises(IsADirectoryError, match="folder"), replacing(tmp_path):
        pass


@posix
def test_any_later_save_removes_what_a_killed_one_left(tmp_path):
    killed = (
        "import os, sys; from jaxlogreg.fitting.atomic import replacing\n"
        "with replacing(sys.argv[1]): os.kill(os.getpid(), 9)"
    )
    subprocess.run(
        [sys.executable, "-c", killed, tmp_path / "first"], cwd=Path(__file__).parents[2]
    )
    assert len(os.listdir(tmp_path)) == 1
    (tmp_path / ".jaxlogreg-notes").write_text("the user's")
    with replacing(tmp_path / "second"):
        pass
    assert sorted(os.listdir(tmp_path)) == [".jaxlogreg-notes", "second"]


def test_saves_at_the_same_time_leave_each_other_alone(tmp_path):
    def save(number):
        with replacing(tmp_path / "out") as temporary:
            temporary.write_text(str(number))

    with replacing(tmp_path / "out") as slow:
        slow.write_text("last")
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(save, range(40)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["last"]


@posix
def test_an_open_file_is_added_to(tmp_path):
    (target := tmp_path / "log").write_bytes(b"earlier")
    with target.open("ab") as file:
        (link := tmp_path / "link").symlink_to(f"/dev/fd/{file.fileno()}")
        with replacing(link) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr("member", "content")  # which seeks
    assert target.read_bytes().startswith(b"earlierPK")
    with zipfile.ZipFile(target) as archive:
        assert archive.read("member") == b"content"
