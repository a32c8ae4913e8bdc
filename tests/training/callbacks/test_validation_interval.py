import pytest

from yolight.training.settings import RunSettings


@pytest.mark.parametrize(
    ("device", "steps", "expected_count"), [("cpu", 100, 5), ("cpu", 800, 10), ("cuda", 2400, 6)]
)
def test_short_runs_have_fewer_validations(simulate_training, device, steps, expected_count):
    result = simulate_training(RunSettings(spaces_validations=True), steps, device)
    expected_steps = [steps * (index + 1) // expected_count for index in range(expected_count)]
    assert result.validation_steps == expected_steps
