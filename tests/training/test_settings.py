from dataclasses import asdict, replace

from support import compose_run_settings

from yolight.training.hardware import resolve_trainer_arguments
from yolight.training.settings import RunSettings


def test_python_and_yaml_have_the_same_defaults():
    from_yaml, from_python = compose_run_settings("data.root=x"), RunSettings()
    from_python.data.root = "x"
    expected_arguments = resolve_trainer_arguments({}) | {"log_every_n_steps": 50}
    assert resolve_trainer_arguments(from_yaml.trainer) == expected_arguments
    assert asdict(replace(from_yaml, trainer={}, hyperparameters={})) == asdict(from_python)
