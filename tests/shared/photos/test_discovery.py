import unicodedata

import pytest

from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.photos.discovery import find_pieces, read_frames


def create_and_find_pieces(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return find_pieces([directory])


def test_find_pieces_pairs_heads_within_directory_in_path_order(tmp_path):
    names = "y/1_a.png", "y/1_b.png", "x/deep/1_B.JPG", "x/deep/1_A.tif", "both heads.jpeg"
    pieces = create_and_find_pieces(tmp_path, *names)
    assert [(piece.id, len(piece.files)) for piece in pieces] == [
        ("both heads", 1),
        ("deep/1", 2),
        ("y/1", 2),
    ]
    assert pieces[1].files == (str(tmp_path / names[3]), str(tmp_path / names[2]))


def test_find_pieces_pairs_across_unicode_forms(tmp_path):
    (piece,) = create_and_find_pieces(
        tmp_path, "coração_a.png", unicodedata.normalize("NFD", "coração_b.png")
    )
    assert (piece.id, len(piece.files)) == ("coração", 2)


def test_find_pieces_ignores_system_and_generated_files(tmp_path):
    ignored_names = (
        "Thumbs.db",
        "._1_a.png",
        "__MACOSX/1_a.png",
        ".git/1.png",
        "1.map.jpg",
        "1.why.png",
    )
    assert create_and_find_pieces(tmp_path, *ignored_names, "notes.txt") == []


def test_find_pieces_reports_two_files_for_one_head(tmp_path):
    (piece,) = create_and_find_pieces(tmp_path, "1_a.png", "1_a.jpg", "1_b.png")
    assert "1_a.jpg" in str(piece.error)


def test_find_pieces_skips_symlink_cycle(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(create_and_find_pieces(tmp_path, "1_a.png", "1_b.png")) == 1


def test_find_pieces_names_missing_path(tmp_path):
    with pytest.raises(CorkError, match="gone: no such file"):
        find_pieces([tmp_path / "gone"])


def test_find_pieces_disambiguates_ids_with_shortest_prefix(tmp_path):
    names = "a/mon/1_a.png", "a/tue/1_a.png", "a/tue/2_a.png", "b/3.png", "b/3.jpg"
    ids = [piece.id for piece in create_and_find_pieces(tmp_path, *names)]
    assert ids == ["mon/1", "tue/1", "2", "3.jpg", "3.png"]


@pytest.mark.parametrize("suffix", ["CR2", "nef", "ARW", "dng"])
def test_find_pieces_keeps_raw_file_only_without_jpeg(tmp_path, suffix):
    names = [f"both_{head}.{extension}" for head in "ab" for extension in (suffix, "JPG")]
    (tmp_path / f"raw.{suffix}").write_bytes(b"II*\0")
    both, raw = create_and_find_pieces(tmp_path, *names)
    assert ([file[-3:] for file in both.files], both.error) == (["JPG", "JPG"], None)
    with pytest.raises(InputRejectedError, match="raw file"):
        read_frames(raw)
