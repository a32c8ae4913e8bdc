"""The optimizer: Muon (Jordan et al., 2024) for hidden layers, and AdamW for the others.

Gradient clipping, the step and the EMA update need no host synchronization, so that one CUDA graph
can replay all three.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from yolight.models.backbones.timm_backbone import TimmBackbone
from yolight.models.base import DetectionModel
from yolight.models.devices import CudaGraphFunction
from yolight.training.ema import ModelEma
from yolight.training.settings import OptimizerSpec

MAX_GRADIENT_NORM = 10.0
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # Muon's momentum is BETA1 too
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # Muon's published values
NEWTON_SCHULZ_ITERATIONS = 5
RGB_CHANNEL_COUNT = 3  # a layer with at most this many input channels is the stem, or depthwise
FIRST_MOMENT_KEY, SECOND_MOMENT_KEY = "mean", "square"  # in the optimizer state of a checkpoint


class MuonAdamW(torch.optim.Optimizer):
    """Muon for hidden weight matrices; AdamW for the first and last layers, norms and biases.

    Args:
        network: The model to train, already on its device.
        ema_model: A deep copy of `network`, which `self.ema` updates after each step.
        lr: The base learning rate. `spec` has each parameter group's multiple of it.
        spec: The values of `model.optimizer`.
        graphed: Whether to replay the update as a CUDA graph.
        auxiliary_parameters: Trained without an EMA, such as those of the distillation projector.
    """

    def __init__(
        self,
        network: DetectionModel,
        ema_model: DetectionModel,
        lr: float,
        spec: OptimizerSpec,
        graphed: bool,
        auxiliary_parameters: Iterable[nn.Parameter] = (),
    ) -> None:
        super().__init__(_create_parameter_groups(network, auxiliary_parameters, lr, spec), {})
        for group in self.param_groups:
            is_muon = group["name"] == "muon"
            keys = [FIRST_MOMENT_KEY] if is_muon else [FIRST_MOMENT_KEY, SECOND_MOMENT_KEY]
            for parameter in group["params"]:
                self.state[parameter] = {key: torch.zeros_like(parameter) for key in keys}
        self.ema = ModelEma(network, ema_model)
        # Tensors, not floats, so that a replayed graph reads their current values.
        self.lr_multiplier = torch.ones((), device=self.ema.model_tensors[0].device)
        self.step_number = torch.ones_like(self.lr_multiplier)
        self.run_update = CudaGraphFunction(self._update_weights, graphed)

    def set_schedule(self, lr_multiplier: float, step_number: int) -> None:
        """Set the learning rate multiplier and the number, starting at 1, of the next step."""
        self.lr_multiplier.fill_(lr_multiplier)
        self.step_number.fill_(step_number)

    def get_learning_rates(self) -> dict[str, float]:
        """Return the learning rate of the last step, by parameter group name."""
        lr_multiplier = float(self.lr_multiplier)
        return {group["name"]: group["lr"] * lr_multiplier for group in self.param_groups}

    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        """Clip the gradients, update the weights, and update their EMA."""
        if closure:
            closure()
        with torch.no_grad(), torch.autocast(self.lr_multiplier.device.type, enabled=False):
            self.run_update()

    def _update_weights(self) -> None:
        all_parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        nn.utils.clip_grad_norm_(all_parameters, MAX_GRADIENT_NORM)
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            gradients = [parameter.grad for parameter in parameters]
            states = [self.state[parameter] for parameter in parameters]
            first_moments = [state[FIRST_MOMENT_KEY] for state in states]
            torch._foreach_lerp_(first_moments, gradients, 1 - BETA1)
            if group["name"] == "muon":
                updates = _compute_muon_updates(gradients, first_moments)
            else:
                second_moments = [state[SECOND_MOMENT_KEY] for state in states]
                updates = self._compute_adam_updates(gradients, first_moments, second_moments)
            torch._foreach_add_(updates, parameters, alpha=group["weight_decay"])
            torch._foreach_mul_(updates, self.lr_multiplier * group["lr"])
            torch._foreach_sub_(parameters, updates)
        self.ema.update(self.step_number)

    def _compute_adam_updates(
        self, gradients: list[Tensor], first_moments: list[Tensor], second_moments: list[Tensor]
    ) -> list[Tensor]:
        """Also updates `second_moments` in place."""
        torch._foreach_lerp_(second_moments, torch._foreach_mul(gradients, gradients), 1 - BETA2)
        denominators = torch._foreach_sqrt(second_moments)
        torch._foreach_add_(denominators, EPSILON)
        updates = torch._foreach_div(first_moments, denominators)
        bias_correction = (1 - BETA2**self.step_number).sqrt() / (1 - BETA1**self.step_number)
        torch._foreach_mul_(updates, bias_correction)
        return list(updates)


def _create_parameter_groups(
    network: DetectionModel,
    auxiliary_parameters: Iterable[nn.Parameter],
    lr: float,
    spec: OptimizerSpec,
) -> list[dict[str, Any]]:
    """A pretrained backbone uses AdamW, because Muon's updates are large in every direction."""
    output_parameters = _collect_parameters(network.get_output_layers())
    extractor = network.frozen_features
    frozen_parameters = _collect_parameters([extractor] if extractor else [])
    pretrained_parameters = _collect_parameters(
        module.body for module in network.modules() if isinstance(module, TimmBackbone)
    )

    def get_group_name(parameter: nn.Parameter) -> str:
        if parameter in pretrained_parameters and spec.backbone is not None:
            return "backbone"
        is_matrix = parameter.ndim in (2, 4) and parameter.shape[1] > RGB_CHANNEL_COUNT
        if is_matrix and parameter not in output_parameters:
            return "muon"
        return "adamw" if parameter.ndim > 1 else "adamw_undecayed"

    parameters = defaultdict(list)  # by group name
    for parameter in (*network.parameters(), *auxiliary_parameters):
        if parameter not in frozen_parameters:
            parameters[get_group_name(parameter)].append(parameter)
    lr_scales_and_decays = {
        "muon": (spec.muon, spec.weight_decay),
        "adamw": (spec.adamw, spec.weight_decay),
        "adamw_undecayed": (spec.adamw, 0.0),
        "backbone": (spec.backbone or 0.0, 0.0),
    }
    return [
        {"name": name, "params": parameters[name], "lr": lr * lr_scale, "weight_decay": decay}
        for name, (lr_scale, decay) in lr_scales_and_decays.items()
        if parameters[name]
    ]


def _collect_parameters(modules: Iterable[nn.Module]) -> set[nn.Parameter]:
    return {parameter for module in modules for parameter in module.parameters()}


def _compute_muon_updates(gradients: list[Tensor], first_moments: list[Tensor]) -> list[Tensor]:
    nesterov_gradients = torch._foreach_lerp(gradients, first_moments, BETA1)
    updates = orthogonalize_matrices([_flatten_filters(tensor) for tensor in nesterov_gradients])
    return [
        _unflatten_filters(update, moment.shape)
        for update, moment in zip(updates, first_moments, strict=True)
    ]


def orthogonalize_matrices(matrices: list[Tensor]) -> list[Tensor]:
    """Return each matrix with its singular values moved near 1, by Newton-Schulz iteration.

    The iteration runs on the small Gram matrices, and its product is applied once. That takes under
    half the arithmetic, and all matrices with the same shorter side share one batched call.
    """
    wide_matrices = [matrix if len(matrix) <= matrix.shape[1] else matrix.T for matrix in matrices]
    indices_by_height = defaultdict(list)
    for index, matrix in enumerate(wide_matrices):
        indices_by_height[len(matrix)].append(index)
    factors: dict[int, Tensor] = {}
    for indices in indices_by_height.values():
        grams = torch.stack([wide_matrices[index] @ wide_matrices[index].T for index in indices])
        factors |= dict(zip(indices, _approximate_inverse_roots(grams), strict=True))
    return [
        factors[index] @ matrix if wide_matrices[index] is matrix else matrix @ factors[index].T
        for index, matrix in enumerate(matrices)
    ]


def _approximate_inverse_roots(grams: Tensor) -> Tensor:
    """For each G = X X^T of `grams` [count, n, n], return an F that makes F X near-orthogonal."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-20
    grams = grams / squared_norms
    linear_term = linear * torch.eye(grams.shape[1], device=grams.device)
    product = squared_norms.rsqrt()
    for iteration in range(NEWTON_SCHULZ_ITERATIONS):
        factor = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic).add_(linear_term)
        product = factor @ product if iteration else factor * product
        if iteration < NEWTON_SCHULZ_ITERATIONS - 1:
            grams = factor @ grams @ factor
    return product


def _flatten_filters(tensor: Tensor) -> Tensor:
    """Return a matrix with one row per filter. A channels-last convolution needs no copy."""
    return tensor.permute(0, 2, 3, 1).flatten(1) if tensor.ndim == 4 else tensor


def _unflatten_filters(matrix: Tensor, shape: torch.Size) -> Tensor:
    """Invert `_flatten_filters` for a tensor of `shape`."""
    if len(shape) != 4:
        return matrix
    output_channels, input_channels, height, width = shape
    return matrix.view(output_channels, height, width, input_channels).permute(0, 3, 1, 2)
