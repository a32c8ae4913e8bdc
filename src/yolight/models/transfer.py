"""Transfer learning from a trained model, whose architecture, anchors and classes may differ."""

import logging
from pathlib import Path

import torch
from torch import Tensor, nn

from yolight.errors import require
from yolight.models.backbones.dinov2 import FeatureFusion
from yolight.models.base import DetectionModel
from yolight.models.fpn import FeaturePyramidNetwork
from yolight.models.weights import load_network
from yolight.structures.class_names import create_class_key_function
from yolight.structures.model_metadata import ModelMetadata

log = logging.getLogger(__name__)

# Below this fraction of backbone parameters, a transfer is no better than random initialization.
MIN_BACKBONE_FRACTION = 0.5
PROPOSER_PREFIX = "proposer."  # Faster R-CNN's first stage, which is a YOLO


def match_classes(classes: tuple[str, ...], source_classes: tuple[str, ...]) -> dict[int, int]:
    """Map the index of each of `classes` that `source_classes` also has to its index there.

    Names are compared as in datasets, where case and whitespace are normally ignored.
    """
    get_key = create_class_key_function([classes, source_classes])
    source_indices = {get_key(name): index for index, name in enumerate(source_classes)}
    keys = map(get_key, classes)
    return {index: source_indices[key] for index, key in enumerate(keys) if key in source_indices}


class WeightTransfer:
    """The tensors of a source model that are compatible with a network.

    Args:
        path: The source model's weights file or checkpoint.
        metadata: The metadata of `network`.
        network: The network to initialize. Only `load_weights` modifies it.
    """

    def __init__(self, path: Path, metadata: ModelMetadata, network: DetectionModel) -> None:
        self.metadata, self.network = metadata, network
        self.source_metadata, self.source = load_network(path)
        self.class_indices = match_classes(metadata.classes, self.source_metadata.classes)
        self.hidden_names = network.state_dict().keys() - network.get_output_tensor_names()
        self.state = self._select_state()

    @property
    def backbone_fraction(self) -> float:
        """The fraction of the network's backbone parameters that the source provides."""
        sizes = {
            name: parameter.numel()
            for name, parameter in self.network.named_parameters()
            if "pyramid.backbone." in name
        }
        return sum(sizes[name] for name in sizes.keys() & self.state.keys()) / sum(sizes.values())

    def load_weights(self) -> None:
        """Load the compatible tensors, and the output rows of the classes that both models have."""
        self.network.load_state_dict(self.state, strict=False)
        self.network.transfer_output_layers(self.source, self.class_indices)
        for name, module in self.network.named_modules():
            if isinstance(module, FeatureFusion):
                for span in module.spans:
                    if f"{name}.lifts.{span}.0.weight" not in self.state:
                        module.zero_projection(span)

    def format_summary(self, source_name: str) -> str:
        """Return a log line with the number of inherited classes and the layers not loaded."""
        message = (
            f"Initializing from {source_name}, which has {len(self.class_indices)} of the "
            f"{len(self.metadata.classes)} classes."
        )
        loaded_modules = {module for name in self.state for module in _list_parent_modules(name)}
        missing_modules = {  # the outermost modules of which no tensor was loaded
            next(module for module in _list_parent_modules(name) if module not in loaded_modules)
            for name in self.hidden_names - self.state.keys()
            if _get_layer_name(name) not in loaded_modules
        }
        if missing_modules:
            message += f" Not loaded: {', '.join(sorted(missing_modules))}."
        return message

    def list_dropped_classes(self) -> list[str]:
        """Return the source's classes that the network lacks."""
        kept_indices = set(self.class_indices.values())
        classes = self.source_metadata.classes
        return [name for index, name in enumerate(classes) if index not in kept_indices]

    def _select_state(self) -> dict[str, Tensor]:
        """Return the source's tensors by the network's names. No layer is selected in part."""
        source_state, target_state = self.source.state_dict(), self.network.state_dict()
        candidates = {
            name: source_state[source_name]
            for name in self.hidden_names
            if (source_name := self._get_source_name(name)) in source_state
        }
        source_modules = dict(self.source.named_modules())
        for name, module in self.network.named_modules():
            source_module = source_modules.get(self._get_source_name(name))
            if isinstance(module, FeaturePyramidNetwork) and isinstance(
                source_module, FeaturePyramidNetwork
            ):
                adapted = _adapt_neck_inputs(module, source_module)
                candidates |= {f"{name}.{key}": weight for key, weight in adapted.items()}
        incompatible_layers = {
            _get_layer_name(name)
            for name in self.hidden_names
            if name not in candidates or candidates[name].shape != target_state[name].shape
        }
        return {
            name: tensor
            for name, tensor in candidates.items()
            if _get_layer_name(name) not in incompatible_layers
        }

    def _get_source_name(self, name: str) -> str:
        is_yolo = self.source_metadata.network["kind"] == "yolo"
        return name.removeprefix(PROPOSER_PREFIX) if is_yolo else name


def transfer_weights(path: Path, metadata: ModelMetadata, network: DetectionModel) -> None:
    """Load the compatible weights of the model at `path`, and log what is not transferred."""
    transfer = WeightTransfer(path, metadata, network)
    require(
        transfer.state,
        f"No tensor in {path} is compatible with this network. Omit model= to use the "
        "architecture of that file.",
    )
    transfer.load_weights()
    log.info(transfer.format_summary(str(path)))
    if dropped_classes := transfer.list_dropped_classes():
        log.warning(
            f"The dataset lacks {len(dropped_classes)} of the initial model's classes, so the new "
            f"model drops them: {', '.join(dropped_classes)}."
        )
    if transfer.backbone_fraction < MIN_BACKBONE_FRACTION:
        log.warning(
            f"{path} provides only {transfer.backbone_fraction:.0%} of this backbone's parameters. "
            "To use its architecture, omit model=, model.stem, model.widths and model.blocks."
        )


def transfer_pretrained_weights(
    path: Path, metadata: ModelMetadata, network: DetectionModel
) -> bool:
    """Load the packaged COCO weights at `path`, unless too little of the backbone is compatible.

    Returns:
        Whether they were loaded. Otherwise `network` is unchanged.
    """
    transfer = WeightTransfer(path, metadata, network)
    if transfer.backbone_fraction < MIN_BACKBONE_FRACTION:
        log.info(
            "Starting from random weights: the packaged COCO model provides only "
            f"{transfer.backbone_fraction:.0%} of this backbone's parameters. It needs the "
            "model.stem, model.widths and model.blocks of model=yolo."
        )
        return False
    transfer.load_weights()
    log.info(transfer.format_summary("the packaged COCO model (model.pretrained=)"))
    return True


def _adapt_neck_inputs(
    target: FeaturePyramidNetwork, source: FeaturePyramidNetwork
) -> dict[str, Tensor]:
    """Return the neck's input convolutions for the levels whose next coarser span differs.

    A level reads its backbone map, concatenated with the next coarser level. The weights for the
    backbone map are kept and the others are zero, so a new coarser level initially has no effect.
    """
    source_inputs, weights = source.list_neck_inputs(), {}
    for span, (backbone_width, coarser_span) in target.list_neck_inputs().items():
        source_width, source_coarser_span = source_inputs.get(span, (None, None))
        if source_width != backbone_width or source_coarser_span == coarser_span:
            continue
        layer, source_layer = (next(part.neck[span].children(), None) for part in (target, source))
        if not (isinstance(layer, nn.Conv2d) and isinstance(source_layer, nn.Conv2d)):
            continue  # model.mix is empty
        weight = torch.zeros(source_layer.out_channels, layer.in_channels, 1, 1)
        weight[:, :backbone_width] = source_layer.weight[:, :backbone_width]
        weights[f"neck.{span}.0.weight"] = weight
    return weights


def _list_parent_modules(tensor_name: str) -> list[str]:
    """Return `["a", "a.b"]` for `a.b.weight`."""
    parts = tensor_name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts))]


def _get_layer_name(tensor_name: str) -> str:
    return tensor_name.rpartition(".")[0]
