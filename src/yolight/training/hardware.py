"""The hardware arguments of Lightning's Trainer: accelerator, precision, DDP and SLURM."""

import difflib
import inspect
import os
from collections.abc import Iterable
from typing import Any

import psutil
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from yolight.errors import UserError, require
from yolight.models.devices import has_fast_bf16, is_cuda_usable
from yolight.structures.letterbox import Size
from yolight.system.process import is_slurm_batch_step

DEFAULT_ARGUMENTS = {
    "accelerator": "auto",
    "devices": 1,
    "num_nodes": 1,
    "precision": "auto",
    "strategy": "auto",
}
RESERVED_ARGUMENTS = (
    "accumulate_grad_batches",
    "gradient_clip_val",
    "check_val_every_n_epoch",
    "val_check_interval",
    "max_epochs",
)
DDP_NAMES = ("auto", "ddp")  # the values of trainer.strategy for which yolight configures DDP
MIN_STEP_BYTES_PER_PIXEL = 150  # slightly under what the smallest network needs at 16 bits


def resolve_trainer_arguments(overrides: dict[str, Any]) -> dict[str, Any]:
    """Validate `overrides`, the `trainer` config group, and resolve its `auto` values."""
    _validate_trainer_keys(overrides)
    arguments: dict[str, Any] = DEFAULT_ARGUMENTS | overrides
    if arguments["accelerator"] == "auto":
        has_mps = torch.backends.mps.is_available()
        arguments["accelerator"] = "cuda" if is_cuda_usable() else "mps" if has_mps else "cpu"
    is_launched = TorchElasticEnvironment.detect()  # another program has started every rank
    if is_launched:
        arguments["devices"] = int(os.environ["LOCAL_WORLD_SIZE"])
        arguments["num_nodes"] = int(os.environ["WORLD_SIZE"]) // arguments["devices"]
    elif SLURMEnvironment.detect():
        is_launched = _count_slurm_tasks() > 1
        arguments |= _match_slurm_allocation(arguments)
    if arguments["precision"] == "auto":
        device_type = "cuda" if _is_cuda(arguments) else arguments["accelerator"]
        arguments["precision"] = "bf16-mixed" if has_fast_bf16(device_type) else "32-true"
    if arguments["strategy"] in DDP_NAMES and count_ranks(arguments) > 1:
        arguments["strategy"] = _create_ddp_strategy(is_launched)
    return arguments


def _validate_trainer_keys(keys: Iterable[str]) -> None:
    valid_keys = list(inspect.signature(Trainer).parameters)
    for key in keys:
        require(
            key not in RESERVED_ARGUMENTS,
            f"trainer.{key} is set by yolight. Use batch_size, epochs or validations instead.",
        )
        if key not in valid_keys:
            [nearest_key] = difflib.get_close_matches(key, valid_keys, n=1, cutoff=0)
            raise UserError(
                f"trainer.{key} is not an argument of Lightning's Trainer. "
                f"Did you mean trainer.{nearest_key}?"
            )


def _create_ddp_strategy(is_launched: bool) -> DDPStrategy:
    if is_launched:
        return DDPStrategy(forward_sync_buffers=False)
    # Spawned ranks get this job alone; by default each would start the whole sweep again.
    # In a SLURM job, Lightning would otherwise take the task count as the world size.
    environment = LightningEnvironment() if SLURMEnvironment.detect() else None
    return DDPStrategy(
        start_method="spawn", cluster_environment=environment, forward_sync_buffers=False
    )


def _count_slurm_tasks() -> int:
    """Return the number of processes that SLURM started for this command."""
    return 1 if is_slurm_batch_step() else int(os.environ["SLURM_NTASKS"])


def _match_slurm_allocation(arguments: dict[str, Any]) -> dict[str, int]:
    """Return the `devices` and `num_nodes` that SLURM implies, or raise if `arguments` conflict."""
    allocated_task_count = int(os.environ["SLURM_NTASKS"])
    require(
        allocated_task_count == 1 or "SLURM_NTASKS_PER_NODE" in os.environ,
        f"Lightning does not support SLURM's --ntasks={allocated_task_count}. Replace it with "
        "--ntasks-per-node, set to the number of devices on each node.",
    )
    if _count_slurm_tasks() == 1:
        _validate_single_slurm_task(arguments)
        return {}

    node_count = int(os.environ.get("SLURM_NNODES", "1"))
    tasks_per_node = allocated_task_count // node_count
    require(
        arguments["num_nodes"] in (DEFAULT_ARGUMENTS["num_nodes"], node_count),
        f"trainer.num_nodes={arguments['num_nodes']} differs from SLURM's --nodes={node_count}. "
        "Set both to the same value.",
    )
    if arguments["devices"] == DEFAULT_ARGUMENTS["devices"]:
        return {"devices": tasks_per_node, "num_nodes": node_count}
    device_count = count_ranks(arguments | {"num_nodes": 1})
    require(
        device_count == tasks_per_node,
        f"trainer.devices={arguments['devices']} needs one SLURM task per device, but the job has "
        f"--ntasks-per-node={tasks_per_node}. Set --ntasks-per-node={device_count} or "
        f"trainer.devices={tasks_per_node}.",
    )
    return {"num_nodes": node_count}


def _validate_single_slurm_task(arguments: dict[str, Any]) -> None:
    """A single task can spawn ranks on its own node, with the default strategy only."""
    device_count = count_ranks(arguments | {"num_nodes": 1})
    srun_command = f"srun --nodes={arguments['num_nodes']} --ntasks-per-node={device_count}"
    require(
        arguments["num_nodes"] == 1,
        f"trainer.num_nodes={arguments['num_nodes']}, but SLURM started one task. "
        f"Start the command with `{srun_command}`.",
    )
    require(
        device_count == 1 or arguments["strategy"] in DDP_NAMES,
        f"trainer.strategy={arguments['strategy']} needs one SLURM task per device, but SLURM "
        f"started one task. Start the command with `{srun_command}`, or omit trainer.strategy.",
    )


def count_ranks(arguments: dict[str, Any]) -> int:
    """Return the world size of the Trainer `arguments`.

    Lightning reads `devices` as a count, a list of GPUs, `0,1`, or `auto` or -1 for all.
    """
    devices = str(arguments["devices"]).strip()
    if devices in ("auto", "-1"):
        count = torch.cuda.device_count() if _is_cuda(arguments) else 1
    elif devices.isdecimal():
        count = int(devices)
    else:
        count = len(devices.strip("[(,)]").split(","))
    return max(1, count) * arguments["num_nodes"]


def require_memory(arguments: dict[str, Any], input_size: Size, batch_size: int) -> None:
    """Raise `UserError` if a training step cannot fit, before the system swaps or kills the run.

    Args:
        arguments: The resolved Trainer arguments, which select the device.
        input_size: The width and height of the network input in training.
        batch_size: The number of images per device.
    """
    if _is_cuda(arguments):
        total_bytes = torch.cuda.get_device_properties(0).total_memory
    else:
        total_bytes = psutil.virtual_memory().total
    width, height = input_size
    required_bytes = MIN_STEP_BYTES_PER_PIXEL * width * height * batch_size
    require(
        required_bytes < total_bytes,
        f"A step with batch_size={batch_size} at {width}x{height} needs over "
        f"{required_bytes / 1e9:.0f} GB, and the device has {total_bytes / 1e9:.0f} GB. Omit "
        "image_size, or set augment.canvas=416 to train on crops of the large images.",
    )


def _is_cuda(arguments: dict[str, Any]) -> bool:
    return arguments["accelerator"] in ("cuda", "gpu") and torch.cuda.is_available()
