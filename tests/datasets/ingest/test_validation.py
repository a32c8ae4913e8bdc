import pytest
from support import write_file

from yolight.datasets.ingest.validation import probe_image
from yolight.errors import UserError


@pytest.mark.parametrize("content", [None, b"", b"\xff\xd8\xff\xe0 truncated"])
def test_error_names_the_unreadable_file(tmp_path, content):
    file = tmp_path / "a.jpg" if content is None else write_file(tmp_path / "a.jpg", content)
    assert isinstance(probe_image(file), UserError) and str(file) in str(probe_image(file))
