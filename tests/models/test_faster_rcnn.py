import torch
from torch.nn import functional
from torchvision import ops

from yolight.models.faster_rcnn import crop_rois


def test_crop_rois_matches_roi_align_and_affine_grid():
    features = torch.randn(2, 5, 24, 32)
    boxes = torch.tensor(
        [[[64, 48, 192, 144], [10, 20, 50, 170]], [[100, 9, 240, 60], [30, 30, 38, 44.0]]]
    )
    crops = crop_rois(features, boxes, 8)
    expected = ops.roi_align(features, list(boxes), 7, 1 / 8, sampling_ratio=1, aligned=True)
    torch.testing.assert_close(crops.flatten(0, 1), expected, atol=1e-4, rtol=0)
    central_grid = functional.affine_grid(
        torch.tensor([[[0.5, 0, 0], [0, 0.5, 0]]]), [1, 5, 7, 7], align_corners=False
    )
    torch.testing.assert_close(
        crops[:1, 0],
        functional.grid_sample(features[:1], central_grid, align_corners=False),
        atol=1e-4,
        rtol=0,
    )
