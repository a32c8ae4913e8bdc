"""Builds the LightningModule and the LightningDataModule of a run, for any Trainer."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from yolight.detector import Detector
from yolight.errors import UserError, require
from yolight.geometry.anchors import Anchors
from yolight.models.backbones.dinov2 import Dinov2FeatureExtractor, FeatureFusion
from yolight.models.base import DetectionModel
from yolight.models.distillation import Distillation, ReducedFeatures
from yolight.models.transfer import transfer_pretrained_weights, transfer_weights
from yolight.models.weights import build_network, read_checkpoint, read_weights, write_weights
from yolight.runs import find_weights
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.samples import Dataset, count_objects_by_class
from yolight.training.auto_config import TrainingPlan, create_model_metadata, create_training_plan
from yolight.training.data.datamodule import DetectionDataModule
from yolight.training.hardware import count_ranks, require_memory, resolve_trainer_arguments
from yolight.training.module import DetectorModule
from yolight.training.settings import DistillationSpec, RunSettings
from yolight.training.state import load_checkpoint

EXPORT_TEST_SHAPES = ((1, 96, 160, 3), (2, 224, 128, 3))
FUSION_PCA_IMAGE_COUNT, DISTILLATION_PCA_IMAGE_COUNT = 32, 128


def build_module_and_datamodule(
    settings: RunSettings, dataset: Dataset, checkpoint_path: Path | None = None
) -> tuple[DetectorModule, DetectionDataModule]:
    """Configure a run for `dataset`, seed torch, and build the arguments of `Trainer.fit`.

    Args:
        settings: The settings of the run.
        dataset: The labelled data, with a validation split.
        checkpoint_path: A checkpoint to resume from, whose model and training plan are reused.
    """
    require(
        any(not sample.ignored.all() for sample in dataset.train),
        "The training split has no ground-truth boxes. Check its labels with `yolight inspect`.",
    )
    if not settings.pretrained:
        settings = replace(settings, optimizer=replace(settings.optimizer, backbone=None))
    torch.manual_seed(settings.seed)
    if checkpoint_path:
        metadata, plan, network = _restore_model(settings, dataset, checkpoint_path)
    else:
        metadata, plan, network = _create_model(settings, dataset)
    _validate_batch_size(settings, metadata, plan)

    datamodule = DetectionDataModule(dataset, metadata, settings, plan, network.frozen_features)
    for submodule in network.modules():
        if isinstance(submodule, FeatureFusion) and not submodule.is_fitted:
            submodule.fit_pca(datamodule.sample_features(FUSION_PCA_IMAGE_COUNT))
    distillation = None
    if settings.distillation.weight:
        spec = settings.distillation
        distillation = _prepare_distillation(spec, network, datamodule, checkpoint_path)
    return DetectorModule(metadata, network, settings, plan, dataset.val, distillation), datamodule


def _restore_model(
    settings: RunSettings, dataset: Dataset, checkpoint_path: Path
) -> tuple[ModelMetadata, TrainingPlan, DetectionModel]:
    checkpoint = load_checkpoint(checkpoint_path)
    metadata = ModelMetadata.from_strings(checkpoint.get("card"), checkpoint_path)
    network = build_network(metadata)
    # Lightning restores the weights later, but the feature cache's key needs them now.
    network.load_state_dict(read_weights(checkpoint_path)[1])
    if checkpoint["plan"]:
        return metadata, TrainingPlan.from_dict(checkpoint["plan"]), network
    world_size = count_ranks(resolve_trainer_arguments(settings.trainer))
    return metadata, create_training_plan(settings, dataset, metadata, None, world_size), network


def _create_model(
    settings: RunSettings, dataset: Dataset
) -> tuple[ModelMetadata, TrainingPlan, DetectionModel]:
    """Initialize from `settings.weights`, or by default from the packaged COCO model."""
    weights = find_weights(settings.weights) if settings.weights else None
    initial = read_weights(weights)[0] if weights and settings.is_fine_tuning else None
    metadata = create_model_metadata(settings, dataset, initial)
    network = _initialize_network(metadata, dataset, weights, settings.pretrained)
    is_pretrained = settings.weights == "coco"
    if settings.pretrained and not weights and not metadata.network["backbone"]:
        is_pretrained = transfer_pretrained_weights(find_weights("coco"), metadata, network)
    world_size = count_ranks(resolve_trainer_arguments(settings.trainer))
    plan = create_training_plan(settings, dataset, metadata, initial, world_size, is_pretrained)
    return metadata, plan, network


def _validate_batch_size(
    settings: RunSettings, metadata: ModelMetadata, plan: TrainingPlan
) -> None:
    batch_size = settings.batch_size
    require_memory(resolve_trainer_arguments(settings.trainer), plan.input_size, batch_size)
    coarsest_grid_size = Anchors(**metadata.anchors).get_grid_sizes(plan.input_size)[-1]
    require(
        batch_size * np.prod(coarsest_grid_size) > 1,
        f"batch_size={batch_size} with a {plan.input_size[0]}x{plan.input_size[1]} input gives "
        "batch norm only one value per channel. Raise batch_size or image_size.",
    )


def _initialize_network(
    metadata: ModelMetadata, dataset: Dataset, weights: Path | None, pretrained: bool
) -> DetectionModel:
    initial_spec = read_weights(weights)[0].network if weights else {}
    # Pretrained weights are downloaded only for a part that the initial model does not have.
    has_new_part = any(
        metadata.network[key] not in (None, initial_spec.get(key))
        for key in ("backbone", "features")
    )
    network = build_network(metadata, pretrained and has_new_part)
    object_count = sum(int((~sample.ignored).sum()) for sample in dataset.train)
    class_priors = count_objects_by_class(dataset.train).sum(0) / object_count
    network.initialize_class_priors(torch.tensor(class_priors).float())
    if weights:
        transfer_weights(weights, metadata, network)
    elif metadata.network["backbone"]:
        _require_exportable(metadata, network)
    return network


def _prepare_distillation(
    spec: DistillationSpec,
    network: DetectionModel,
    datamodule: DetectionDataModule,
    checkpoint_path: Path | None,
) -> Distillation:
    """Create the projector, and make `datamodule` provide its targets."""
    require(
        not network.frozen_features,
        f"distillation.weight={spec.weight} cannot be combined with model.features: "
        "that network already has the features as an input.",
    )
    teacher = Dinov2FeatureExtractor(spec.features, pretrained=True, key="distillation.features")
    distillation = Distillation(network, teacher.channels, spec.channels, spec.weight)
    if checkpoint_path:  # the targets must keep the PCA that the projector was trained on
        state_dict = read_checkpoint(checkpoint_path)["state_dict"]
        distillation.load_state_dict(
            {name: state_dict[f"distillation.{name}"] for name in distillation.state_dict()}
        )
    else:
        datamodule.set_feature_extractor(teacher)
        distillation.fit_pca(datamodule.sample_features(DISTILLATION_PCA_IMAGE_COUNT))
    reduced_teacher = ReducedFeatures(teacher, distillation.mean, distillation.basis)
    datamodule.set_feature_extractor(reduced_teacher)
    return distillation


def _require_exportable(metadata: ModelMetadata, network: DetectionModel) -> None:
    """Test the ONNX export before training: some backbones export for one size, or not at all."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        weights = Path(temporary_directory, "untrained.safetensors")
        write_weights(weights, metadata, network.state_dict())
        try:
            runtime = Detector.load(weights, device="cpu").runtime
            for shape in EXPORT_TEST_SHAPES:
                runtime(np.zeros(shape, np.uint8), 1.0)
        except Exception as error:  # the exporter and ONNX Runtime raise many types
            raise UserError(
                f"model.backbone={metadata.network['backbone']} cannot be exported to ONNX with a "
                "dynamic input size, which prediction needs. Choose a convolutional network, "
                "such as resnet18.a1_in1k."
            ) from error
