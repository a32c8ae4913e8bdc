"""Config composition for Python calls."""

import hydra

from yolight.commands.config import CONFIG_DIRECTORY, compose_from_keys


def test_composition_preserves_the_hydra_state_of_the_caller():
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY / "anchors"), version_base="1.3"):
        config = compose_from_keys("train", {"data": {"rename": {"a.b": "c"}}, "anchors": "face"})
        assert config.data.rename == {"a.b": "c"}
        assert hydra.compose("face").aspects == config.anchors.aspects
