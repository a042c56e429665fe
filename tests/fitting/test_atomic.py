import os
import stat

import pytest

from jaxlogreg.fitting.atomic import replacing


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
