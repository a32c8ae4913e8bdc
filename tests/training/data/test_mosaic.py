import torch
from support import (
    compose_run_settings,
    create_ground_truth,
    load_readable_dataset,
)

from yolight.geometry.targets import GroundTruth
from yolight.training.builder import build_module_and_datamodule
from yolight.training.data.mosaic import (
    MosaicLayout,
    render_features,
    render_with_opencv,
    render_with_torch,
    transform_boxes,
)

NO_COLOUR_JITTER = ["augment.saturation=0", "augment.brightness=0", "augment.tint=0"]


def sample_render_arguments(root, *overrides):
    """Return the source images, their indices and the layout of the first training batch."""
    settings = compose_run_settings("image_size=[96,80]", "batch_size=8", *overrides)
    _, data = build_module_and_datamodule(settings, load_readable_dataset(root))
    data.setup_device(torch.device("cpu"))
    indices = torch.from_numpy(data.sample_epoch_indices(1, 0)[0])
    layout = data.mosaic(data.box_table(indices), data.box_table.content_sizes[indices])
    return data.image_store.resident_tensors[0], indices, layout


def test_torch_and_opencv_renderers_agree_on_a_cropped_input(squares_dataset):
    overrides = "augment.turn=30", "augment.gamma=0.3", "augment.mosaic=0.7", "augment.canvas=64"
    arguments = *sample_render_arguments(squares_dataset, *overrides), 114
    difference = (render_with_torch(*arguments).int() - render_with_opencv(*arguments).int()).abs()
    assert difference.shape == (8, 64, 64, 3)
    assert difference.float().mean() < 0.6 and difference.max() <= 10


def test_features_are_warped_like_pixels(squares_dataset):
    overrides = "augment.turn=30", "augment.canvas=64", *NO_COLOUR_JITTER
    arguments = sample_render_arguments(squares_dataset, *overrides)
    torch.testing.assert_close(
        render_features(*arguments, stride=1),
        render_with_torch(*arguments, fill=0).float(),
        atol=0.6,
        rtol=0,
    )


def test_truncated_box_is_ignored_or_dropped_if_narrow():
    boxes = create_ground_truth([(0, 80, 0, 180, 50), (0, 97, 60, 120, 90), (0, 60, 0, 110, 50)])
    sources = GroundTruth(*(column[:, None] for column in boxes))
    quadrants = torch.tensor([[[0.0, 0, 100, 100]]])
    layout = MosaicLayout(
        torch.eye(2)[None, None], torch.zeros(1, 1, 2), quadrants, None, None, (100, 100)
    )
    transformed = transform_boxes(sources, layout, fixed_shapes=True)
    assert transformed.is_valid.tolist() == [[False, False, True]]
    assert transformed.is_ignored.tolist() == [[True, False, False]]
