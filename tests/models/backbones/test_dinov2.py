import pytest
import timm
import torch
from torch.nn import functional

from yolight.models.backbones.dinov2 import Dinov2FeatureExtractor, FeatureFusion

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


def test_features_match_timm_at_native_input_size(shallow_dinov2):
    extractor, images = (
        Dinov2FeatureExtractor(DINOV2, False),
        torch.randint(255, (1, 592, 592, 3)).byte(),
    )
    reference = timm.create_model(DINOV2)
    reference.load_state_dict(extractor.vit.state_dict())
    mean, std = (torch.tensor(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = ((images / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = reference.forward_features(functional.interpolate(pixels, 518, mode="bilinear"))
    torch.testing.assert_close(extractor(images).flatten(1, 2), expected[:, 1:], atol=1e-3, rtol=0)


def test_partial_whitening_leaves_square_root_of_each_std(shallow_dinov2):
    fusion, stds = FeatureFusion(DINOV2, [16], [8], False), torch.linspace(1, 9, 48)
    feature_vectors = 5 + stds * torch.randn(50_000, 48, generator=torch.Generator().manual_seed(0))
    fusion.fit_pca(feature_vectors)
    whitened_stds = ((feature_vectors - fusion.centre) @ fusion.basis).std(0)
    torch.testing.assert_close(whitened_stds / whitened_stds[0], stds.sqrt(), atol=0.05, rtol=0)


def test_image_dropout_applies_only_in_training(shallow_dinov2):
    torch.manual_seed(0)
    fusion = FeatureFusion(DINOV2, [8, 32], [8, 8], False)
    feature_maps = [torch.zeros(1000, 8, 4, 4), torch.zeros(1000, 8, 1, 1)]
    features = torch.randn(1000, 2, 2, 48)
    fine, coarse = (level.flatten(1).any(1) for level in fusion(feature_maps, None, features))
    assert torch.equal(fine, coarse) and fine.float().mean() == pytest.approx(0.7, abs=0.05)
    assert all(
        level.flatten(1).any(1).all() for level in fusion.eval()(feature_maps, None, features)
    )
