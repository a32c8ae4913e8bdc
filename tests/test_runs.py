import pytest

from yolight import UserError
from yolight.runs import find_weights


def test_missing_weights_file_is_named_in_the_error():
    with pytest.raises(UserError, match=r"absent\.safetensors does not exist"):
        find_weights("absent.safetensors")
