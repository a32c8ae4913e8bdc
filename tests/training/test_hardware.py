import re

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment

from yolight import UserError
from yolight.training.hardware import resolve_trainer_arguments

ONE_TASK = {"SLURM_NTASKS": 1}
FOUR_TASKS = {"SLURM_NTASKS": 4, "SLURM_NTASKS_PER_NODE": 2, "SLURM_NNODES": 2}
BATCH_STEP = {"SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 2, "ENVIRONMENT": "BATCH"}


@pytest.fixture
def create_slurm_trainer(monkeypatch):
    def create_trainer(variables, **keys):
        first_task = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NODEID": 0}
        for name, value in (first_task | variables).items():
            monkeypatch.setenv(name, str(value))
        arguments = resolve_trainer_arguments({"accelerator": "cpu", "precision": 32, **keys})
        return pl.Trainer(**arguments, logger=False)

    return create_trainer


@pytest.mark.parametrize(
    ("variables", "keys", "world_size", "environment_type"),
    [
        (ONE_TASK, {"devices": 2}, 2, LightningEnvironment),
        (BATCH_STEP, {"devices": 2}, 2, LightningEnvironment),
        (FOUR_TASKS, {}, 4, SLURMEnvironment),
        (FOUR_TASKS, {"devices": 2, "num_nodes": 2}, 4, SLURMEnvironment),
        (FOUR_TASKS | {"ENVIRONMENT": "BATCH", "SLURM_STEP_ID": 0}, {}, 4, SLURMEnvironment),
    ],
)
def test_slurm_job_trains_on_every_device(
    create_slurm_trainer, variables, keys, world_size, environment_type
):
    trainer = create_slurm_trainer(variables, **keys)
    assert trainer.world_size == world_size
    assert type(trainer.strategy.cluster_environment) is environment_type


@pytest.mark.parametrize(
    ("variables", "keys", "expected"),
    [
        ({"SLURM_NTASKS": 2}, {"devices": 2}, "--ntasks=2. Replace it with --ntasks-per-node"),
        (FOUR_TASKS, {"devices": 4}, "--ntasks-per-node=4 or trainer.devices=2"),
        (FOUR_TASKS, {"num_nodes": 3}, "trainer.num_nodes=3 differs from SLURM's --nodes=2"),
        (ONE_TASK, {"num_nodes": 2}, "srun --nodes=2 --ntasks-per-node=1"),
        (ONE_TASK, {"devices": 2, "strategy": "ddp_spawn"}, "--ntasks-per-node=2"),
    ],
)
def test_slurm_mismatch_names_the_flag(create_slurm_trainer, variables, keys, expected):
    with pytest.raises(UserError, match=re.escape(expected)):
        create_slurm_trainer(variables, **keys)


def test_unknown_trainer_argument_is_refused_with_the_nearest_one():
    with pytest.raises(UserError, match=r"Did you mean trainer\.limit_train_batches\?"):
        resolve_trainer_arguments({"limit_train_batch": 3})


@pytest.mark.parametrize(
    ("devices", "gpu_count", "is_ddp"),
    [
        ([1], 2, False),
        ("auto", 1, False),
        (-1, 1, False),
        ("1,", 2, False),
        (-1, 2, True),
        ([0, 1], 2, True),
    ],
)
def test_ddp_is_used_only_with_several_gpus(devices, gpu_count, is_ddp, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    arguments = resolve_trainer_arguments(
        {"accelerator": "cuda", "devices": devices, "precision": 32}
    )
    assert (arguments["strategy"] != "auto") == is_ddp
