import hashlib
from dataclasses import replace

import numpy as np
import pytest
from dataset_files import BOX
from support import create_texture_image, create_voc_xml, load_readable_dataset, write_file

from yolight import UserError
from yolight.datasets.splits import with_validation
from yolight.structures.samples import Dataset, Sample


def create_sample(sample_id, class_ids=(0,), group=None, class_count=2, is_model_labelled=False):
    boxes = np.tile(np.float32([0, 0, 9, 9]), (len(class_ids), 1))
    labels, ignored = (
        np.eye(class_count, dtype=bool)[list(class_ids)],
        np.zeros(len(class_ids), bool),
    )
    digest = hashlib.sha256(str(sample_id).encode()).hexdigest()[:20]
    group = sample_id if group is None else group
    return Sample(
        f"{sample_id}.jpg", (64, 64), boxes, labels, ignored, digest, group, is_model_labelled
    )


def split_samples(samples, seed=0, inherited_splits=None, val_fraction=0.2, val=()):
    classes = tuple(map(str, range(samples[0].labels.shape[1])))
    dataset = with_validation(
        Dataset("voc", classes, samples, list(val), []), val_fraction, seed, inherited_splits
    )
    assert (
        dataset.train
        and dataset.val
        and sorted(get_sample_ids(dataset.samples)) == sorted(get_sample_ids([*samples, *val]))
    )
    return dataset


def get_sample_ids(samples):
    return [int(sample.path.stem) for sample in samples]


def get_splits_by_digest(dataset):
    return {sample.digest: name for name, samples in dataset.splits.items() for sample in samples}


def create_mixed_samples(count, seed):
    """Return samples with a common class, a rare class and some near-duplicates."""
    rng = np.random.default_rng(seed)
    is_rare, is_duplicate = rng.random(count) < 0.04, rng.random(count) < 0.05
    return [
        create_sample(index, [int(is_rare[index])], index - is_duplicate[index])
        for index in range(count)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_split_keeps_groups_intact_meets_the_fraction_and_stratifies_rare_classes(seed):
    samples = [create_sample(index, [int(index in (5, 50))], index // 3) for index in range(90)]
    dataset = split_samples(samples, seed)
    assert len(dataset.val) == 18
    assert not {sample.group for sample in dataset.train} & {sample.group for sample in dataset.val}
    assert all(
        any(sample.labels[0, 1] for sample in split) for split in (dataset.train, dataset.val)
    )
    assert dataset.val == split_samples(samples, seed).val != split_samples(samples, seed + 99).val


def test_adding_three_images_changes_up_to_four_validation_images():
    for seed in range(100):
        samples = create_mixed_samples(203, seed)
        before, after = (
            set(split_samples(subset, seed).val) for subset in (samples[:200], samples)
        )
        assert len(after - before) <= 4 and len(before - after) <= 4 and 39 <= len(after) <= 42


def test_split_is_independent_of_file_names_and_order():
    samples = create_mixed_samples(100, 0)
    renamed = [
        replace(sample, file=f"{999 - index}.jpg", group=-sample.group)
        for index, sample in enumerate(samples)
    ]
    assert get_splits_by_digest(split_samples(renamed[::-1])) == get_splits_by_digest(
        split_samples(samples)
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("duplicate_count", [30, 50, 75, 85, 100])
def test_large_duplicate_group_does_not_change_the_validation_size(duplicate_count, seed, caplog):
    dataset = split_samples(
        [
            create_sample(index, group=0 if index < duplicate_count else index)
            for index in range(100)
        ],
        seed,
    )
    val_ids = [index for index in get_sample_ids(dataset.val) if index < duplicate_count]
    assert len(dataset.val) == 20
    if duplicate_count <= 80:
        assert not val_ids and not caplog.text
    else:
        assert val_ids == list(range(val_ids[0], val_ids[0] + round(0.2 * duplicate_count)))
        assert "contiguous ranges" in caplog.text


@pytest.mark.parametrize("sample_count", range(2, 8))
@pytest.mark.parametrize("group_size", [1, 2, 9])
@pytest.mark.parametrize("val_fraction", [0.01, 0.2, 0.9])
def test_tiny_dataset_gets_both_splits(sample_count, group_size, val_fraction):
    assert split_samples(
        [create_sample(index, [index % 2], index // group_size) for index in range(sample_count)],
        val_fraction=val_fraction,
    ).val


def test_single_image_classes_stay_in_training_if_possible():
    dataset = split_samples(
        [
            create_sample(index, [index if index < 20 else 99], class_count=100)
            for index in range(100)
        ]
    )
    assert len(dataset.val) == 20 and min(get_sample_ids(dataset.val)) >= 20
    assert (
        10
        <= len(
            split_samples(
                [create_sample(index, [index], class_count=100) for index in range(100)]
            ).val
        )
        <= 20
    )


@pytest.mark.parametrize("seed", range(10))
def test_run_inherits_the_split_of_the_initial_model(seed):
    parent = split_samples([create_sample(index) for index in range(100)], seed)
    copies = [
        create_sample(200 + index, group=sample.group)
        for index, sample in enumerate(parent.train[:30])
    ]
    new = [create_sample(index) for index in range(100, 150)]
    child = split_samples(parent.samples + copies + new, seed + 1, get_splits_by_digest(parent))
    assert set(parent.val) < set(child.val) <= {*parent.val, *new} and len(child.val) == 36


def test_half_of_the_new_images_stay_in_training():
    old, new = (
        [create_sample(index) for index in range(100)],
        [create_sample(index) for index in range(100, 110)],
    )
    child = split_samples(old + new, inherited_splits={sample.digest: "train" for sample in old})
    assert len(child.val) == 5 and set(child.val) < set(new)


def test_initial_model_trained_on_all_images_logs_a_leakage_warning(caplog):
    samples = [create_sample(index) for index in range(50)]
    assert (
        len(
            split_samples(
                samples, inherited_splits={sample.digest: "train" for sample in samples}
            ).val
        )
        == 10
    )
    assert "optimistic" in caplog.text


def test_contiguous_frame_split_is_inherited():
    frames = [create_sample(index, group=0) for index in range(120)]
    parent = split_samples(frames[:100])
    assert (
        split_samples(frames, seed=5, inherited_splits=get_splits_by_digest(parent)).val
        == parent.val
    )


def test_model_labelled_images_and_their_duplicates_are_excluded_from_validation():
    human_labelled = [create_sample(index) for index in range(40)]
    model_labelled = [
        create_sample(100 + index, group=index if index < 10 else None, is_model_labelled=True)
        for index in range(200)
    ]
    for seed in range(5):
        val_ids = get_sample_ids(split_samples(human_labelled + model_labelled, seed).val)
        assert len(val_ids) == 8 and all(10 <= index < 40 for index in val_ids)
    with pytest.raises(UserError, match="All images are model-labelled"):
        split_samples(model_labelled)


def test_declared_split_is_kept_except_for_leaked_and_model_labelled_images():
    train, val = (
        [create_sample(index) for index in range(10)],
        [create_sample(index) for index in range(10, 14)],
    )
    assert split_samples(train, val=val).val == val
    val[0] = replace(val[0], is_model_labelled=True)
    assert split_samples(train, val=val, inherited_splits={val[1].digest: "train"}).val == val[2:]


def test_dataset_with_only_a_test_split_is_refused():
    with pytest.raises(UserError, match="no training images"):
        with_validation(
            Dataset("voc", ("a", "b"), [], [], [create_sample(0), create_sample(1)]), 0.2, 0
        )


def test_random_datasets_lose_no_sample_and_leak_only_with_a_warning(caplog):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        count = int(rng.integers(2, 60))
        groups = rng.integers(0, rng.integers(1, 2 * count), count)
        class_ids = [rng.integers(0, 5, rng.integers(0, 3)) for _ in groups]
        samples = [
            create_sample(index, class_ids[index], groups[index], class_count=5)
            for index in range(count)
        ]
        inherited_fraction = rng.random()
        inherited = {
            sample.digest: rng.choice(["train", "val"])
            for sample in samples
            if rng.random() < inherited_fraction
        }
        caplog.clear()
        dataset = split_samples(samples, seed, inherited, val_fraction=rng.choice([0.1, 0.2, 0.5]))
        trained = dataset.train + [
            sample for sample in samples if inherited.get(sample.digest) == "train"
        ]
        leaks = {sample.group for sample in trained} & {sample.group for sample in dataset.val}
        assert not leaks or "optimistic" in caplog.text


def test_validation_copy_of_a_training_image_moves_to_training(tmp_path):
    for name, seed in {"train/a": 0, "train/b": 1, "val/copy": 0, "val/c": 2}.items():
        create_texture_image(seed).save(
            write_file(tmp_path / f"{name}.xml", create_voc_xml(("cat", *BOX))).with_suffix(".png")
        )
    dataset = with_validation(load_readable_dataset(tmp_path), share=0.2, seed=0)
    assert [sample.path.stem for sample in dataset.train] == ["a", "b", "copy"]
    assert [sample.path.stem for sample in dataset.val] == ["c"]
