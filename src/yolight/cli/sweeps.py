"""The objective of a sweep, and its final table: runs ranked by mAP50-95."""

import csv
import io
import logging
from typing import Any, cast

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, ListConfig, OmegaConf, read_write

from yolight.errors import require
from yolight.runs import Run
from yolight.system.files import write_text_atomically

log = logging.getLogger(__name__)

# Each job returns its validation mAP50-95. Failed jobs are reported when the sweep ends.
OPTUNA_DEFAULTS = {"direction": "maximize", "max_failure_rate": 1.0}


class OptunaDefaults(Callback):
    """Applies `OPTUNA_DEFAULTS`. In train.yaml, every other sweeper would reject those keys."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if config.hydra.runtime.choices["hydra/sweeper"] != "optuna":
            return
        overrides = config.hydra.overrides.hydra
        overridden_keys = {override.partition("=")[0].lstrip("+") for override in overrides}
        with read_write(config.hydra.sweeper) as sweeper:
            for key, value in OPTUNA_DEFAULTS.items():
                if f"hydra.sweeper.{key}" not in overridden_keys:
                    OmegaConf.update(cast(DictConfig, sweeper), key, value)


def finalize_sweep(sweep: Run) -> None:
    """Write and print the table of a sweep's jobs, then raise `UserError` if any failed."""
    overrides_by_job = {job: _read_overrides(job) for job in sweep.list_jobs()}
    if not overrides_by_job:
        return
    failed_jobs = [job for job in overrides_by_job if not job.metrics_file.exists()]
    finished_jobs = [job for job in overrides_by_job if job not in failed_jobs]
    finished_jobs.sort(key=lambda job: -(job.metrics["ap"] or 0))
    swept_keys = _list_swept_keys(list(overrides_by_job.values()))

    rows = [["run", "ap", "ap_low", "ap_high", "ap50", *swept_keys]]
    for job in finished_jobs + failed_jobs:
        metric_cells = ["failed", "", "", ""] if job in failed_jobs else _format_metrics(job)
        rows.append([str(job), *metric_cells, *(overrides_by_job[job][key] for key in swept_keys)])
    write_text_atomically(sweep.sweep_table_file, _format_csv(rows))
    log.info(f"\n{_format_table(rows)}")
    log.info(
        f"Saved as {sweep.sweep_table_file}. "
        "Runs whose confidence intervals (ap_low to ap_high) overlap may differ by chance."
    )
    if finished_jobs:
        best_job = finished_jobs[0]
        overrides = "".join(f" {key}={overrides_by_job[best_job][key]}" for key in swept_keys)
        log.info(f"Best run: {best_job} (mAP50-95 {_format_metrics(best_job)[0]}){overrides}")
    require(
        not failed_jobs,
        f"{len(failed_jobs)} of {len(overrides_by_job)} jobs failed. Each job's error is in its "
        f"{sweep.error_file.name}.",
    )


def _read_overrides(job: Run) -> dict[str, str]:
    overrides = cast(ListConfig, OmegaConf.load(job.overrides_file))
    return {
        key: value for key, _, value in (str(override).partition("=") for override in overrides)
    }


def _list_swept_keys(job_overrides: list[dict[str, str]]) -> list[str]:
    """Return the keys whose value differs between jobs."""
    return [
        key
        for key, value in job_overrides[0].items()
        if any(overrides.get(key) != value for overrides in job_overrides)
    ]


def _format_csv(rows: list[list[str]]) -> str:
    from yolight.prediction.writers import escape_csv_cell

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(escape_csv_cell, row) for row in rows)
    return buffer.getvalue()


def _format_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows)


def _format_metrics(job: Run) -> list[str]:
    """Return the cells `ap`, `ap_low`, `ap_high` and `ap50` of a finished job."""
    metrics = job.metrics
    low, high = metrics["ap_interval"] or (None, None)
    values = metrics["ap"], low, high, metrics["ap50"]
    return ["n/a" if value is None else f"{value:.3f}" for value in values]
