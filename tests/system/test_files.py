import json

from yolight.system.files import write_text_atomically


def test_non_utf8_name_is_written_as_valid_json(tmp_path):
    name = b"caf\xe9 \xe2\x82\xac.jpg".decode(errors="surrogateescape")
    write_text_atomically(tmp_path / "a.json", json.dumps([name], ensure_ascii=False))
    assert json.loads((tmp_path / "a.json").read_text(encoding="utf-8")) == [name]
