from yolight.datasets.loading import load_dataset
from yolight.datasets.spec import DataSpec


def test_synthetic_dataset_has_both_classes_and_background_images():
    dataset = load_dataset(DataSpec())
    assert dataset.classes == ("with_mask", "without_mask") and dataset.val and not dataset.problems
    assert any(len(sample.boxes) == 0 for sample in dataset.train)
