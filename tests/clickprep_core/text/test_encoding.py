import codecs
from pathlib import Path

import pytest

from clickprep_core.text.dialect import encoding_of
from transcode.formats.side_files import read_entries

ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_encoding_is_told_from_the_first_bytes(encoding):
    assert encoding_of("1\t260\tgröße\n".encode(encoding)) == encoding


def test_a_big_endian_bom_names_its_codec():
    data = codecs.BOM_UTF16_BE + "größe".encode("utf-16-be")
    assert data.decode(encoding_of(data)) == "größe"


@pytest.mark.parametrize("encoding", [*ENCODINGS, "utf-8-sig"])
def test_a_file_list_is_read_in_any_of_them(tmp_path, encoding):
    (tmp_path / "list.txt").write_bytes("1\r\n./größe.data\r\n".encode(encoding))
    assert read_entries(tmp_path / "list.txt") == [Path("größe.data")]
