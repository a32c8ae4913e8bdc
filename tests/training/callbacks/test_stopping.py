import pytest
from support import read_run_metrics, run_cli

from yolight.training.settings import RunSettings


@pytest.mark.parametrize(("batch_count", "steps_per_epoch"), [(1, 10), (20, 50), (100, 10_000)])
def test_schedule_fills_the_time_budget_and_lr_decays_fully(
    simulate_training, batch_count, steps_per_epoch
):
    settings = RunSettings(seconds=200, spaces_validations=True)
    result = simulate_training(
        settings, validation_batches=batch_count, steps_per_epoch=steps_per_epoch
    )
    report_seconds = 4 + batch_count / 4
    assert result.seconds == pytest.approx(200 - report_seconds, abs=1.5)
    assert result.last_lr_multiplier < 0.01


def test_early_stopping_ends_the_run_after_patience_epochs(train_overrides, monkeypatch):
    aps = iter([0.1, 0.5, 0.4, 0.3, 0.9])
    monkeypatch.setattr(
        "yolight.training.module.compute_ap_metrics",
        lambda *_: {"ap": next(aps), "ap50": 0, "ap75": 0, "classes": {}},
    )
    run_cli("train", *train_overrides, "epochs=30", "patience=2", "hydra.run.dir=run")
    metrics = read_run_metrics("run")
    assert (metrics["epochs"], metrics["best_epoch"]) == (4, 2)
