"""The exponential moving average (EMA) of a model's weights."""

import torch
from torch import Tensor, nn

# The decay is 1 - 25 / step: the average spans about 1/25 of the steps so far, at any run length.
EMA_HORIZON_DIVISOR = 25


class ModelEma:
    """Updates the floating-point parameters and buffers of `ema_model` in place.

    It holds references to the tensors of both models, so create it after they are on their device.

    Args:
        model: The model in training.
        ema_model: A deep copy of `model`. Tensors that the two share, the frozen ones, are skipped.
    """

    def __init__(self, model: nn.Module, ema_model: nn.Module) -> None:
        model_state, ema_state = model.state_dict(), ema_model.state_dict()
        self.tensor_names = [
            name
            for name, tensor in model_state.items()
            if tensor.is_floating_point() and tensor.data_ptr() != ema_state[name].data_ptr()
        ]
        self.model_tensors = [model_state[name] for name in self.tensor_names]
        self.ema_tensors = [ema_state[name] for name in self.tensor_names]
        self.initial_tensors: list[Tensor] = []
        self.initial_fraction = 0.0

    def blend_with(self, initial_model: nn.Module, initial_fraction: float) -> None:
        """Average an interpolation between the model in training and `initial_model`.

        Such weights gain most of the accuracy of fine-tuning, and forget little (WiSE-FT, Wortsman
        et al., 2022). Call this before the first `update`: a CUDA graph captures both arguments.

        Args:
            initial_model: The model before fine-tuning.
            initial_fraction: Its weight in the interpolation, from 0 to 1.
        """
        initial_state = initial_model.state_dict()
        self.initial_tensors = [initial_state[name] for name in self.tensor_names]
        self.initial_fraction = initial_fraction

    def update(self, step_number: Tensor) -> None:
        """Move the average towards the current weights, without a host synchronization.

        Args:
            step_number: The optimizer step, starting at 1, as a scalar on the models' device.
        """
        deltas = torch._foreach_sub(self.model_tensors, self.ema_tensors)
        if self.initial_tensors:
            initial_deltas = torch._foreach_sub(self.initial_tensors, self.model_tensors)
            torch._foreach_add_(deltas, initial_deltas, alpha=self.initial_fraction)
        torch._foreach_mul_(deltas, (EMA_HORIZON_DIVISOR / step_number).clamp(max=1))
        torch._foreach_add_(self.ema_tensors, deltas)
