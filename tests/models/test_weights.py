import pytest
import torch
from stored_models import STORED_DIRECTORY

from yolight import UserError
from yolight.models.weights import load_network, write_weights


def test_nan_weights_are_rejected(tmp_path):
    metadata, network = load_network(STORED_DIRECTORY / "format1.safetensors")
    state = {name: tensor * torch.nan for name, tensor in network.state_dict().items()}
    write_weights(tmp_path / "bad.safetensors", metadata, state)
    with pytest.raises(UserError, match=r"bad\.safetensors contains NaN or infinite weights"):
        load_network(tmp_path / "bad.safetensors")
