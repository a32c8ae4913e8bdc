import io
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from support import (
    REAL_DATA_DIRECTORY,
    create_texture_image,
    create_voc_xml,
    load_readable_dataset,
    needs_real_data,
    write_file,
)

from yolight.datasets.ingest.duplicates import create_thumbnail, group_duplicates
from yolight.datasets.ingest.validation import probe_image


def crop_image(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


COPY_TRANSFORMS = {
    "cropped": lambda image: crop_image(image, 0.03, 0.03, 0.03, 0.03),
    "cropped at a corner": lambda image: crop_image(image, 0.03, 0.03, 0, 0),
    "mirrored": ImageOps.mirror,
    "letterboxed": lambda image: ImageOps.pad(image, (320, 320), color=(114, 114, 114)),
    "pillarboxed": lambda image: ImageOps.pad(image, (480, 200)),
    "framed": lambda image: ImageOps.expand(image, image.width // 12, "white"),
    "combined": lambda image: ImageOps.pad(
        ImageOps.mirror(crop_image(image, 0, 0, 0.03, 0.03)), (240, 240)
    ),
}


def reencode_as_jpeg(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return Image.open(file)


def compute_groups(thumbnails):
    return np.array(group_duplicates(thumbnails, [[]] * len(thumbnails)))


def compute_miss_rates(images):
    originals = [create_thumbnail(image) for image in images]
    miss_rates = {}
    for name, transform in COPY_TRANSFORMS.items():
        groups = compute_groups(
            originals + [create_thumbnail(reencode_as_jpeg(transform(image))) for image in images]
        )
        miss_rates[name] = np.mean(groups[: len(images)] != groups[len(images) :])
    return miss_rates


def test_copies_are_grouped_and_distinct_images_are_not():
    images = [create_texture_image(seed, (160, 120)) for seed in range(80)]
    assert max(compute_miss_rates(images).values()) <= 0.05
    padded = [create_thumbnail(ImageOps.pad(image, (400, 120))) for image in images]
    assert len(set(compute_groups(padded))) == 80


@needs_real_data
def test_real_copies_are_grouped_and_distinct_real_images_are_not():
    files = sorted((REAL_DATA_DIRECTORY / "face-mask").rglob("*.jpg"))
    assert (
        max(compute_miss_rates([Image.open(file).convert("RGB") for file in files[::6]]).values())
        <= 0.05
    )
    sizes = Counter(compute_groups([probe_image(file).thumbnail for file in files]))
    assert len(sizes) >= 700 and max(sizes.values()) <= 4  # of 728 images, including real copies


def test_translated_object_on_a_uniform_background_is_not_a_duplicate():
    def draw_disc(x, y):
        image = Image.new("L", (200, 200), 255)
        ImageDraw.Draw(image).circle((x, y), 35, 0)
        return create_thumbnail(image)

    assert (
        len(set(compute_groups([draw_disc(x, y) for x in (40, 90) for y in (40, 100, 160)]))) == 6
    )


def test_duplicates_are_grouped_among_thousands_and_a_slow_pan_is_one_group():
    rng = np.random.default_rng(0)
    originals = rng.integers(0, 250, (3000, 16, 16), np.uint8)
    duplicates = originals[:300, :, ::-1] + rng.integers(0, 5, (300, 16, 16), np.uint8)
    scene = create_texture_image(0, (900, 300))
    pan = [create_thumbnail(scene.crop((x, 0, x + 400, 300))) for x in range(0, 500, 2)]
    groups = compute_groups([*originals, *duplicates, *pan])
    assert groups.tolist() == [*range(3000), *range(300), *[3300] * 250]


def test_blank_images_are_grouped_only_by_key():
    blank = create_thumbnail(Image.new("L", (3, 1)))
    assert group_duplicates([blank] * 4, [["a"], ["b"], ["c", "b"], ["c"]]) == [0, 1, 1, 1]
    assert group_duplicates([], []) == []


def test_loading_groups_duplicates_and_reports_split_leaks(tmp_path):
    original = create_texture_image(1, (200, 160))
    images = {
        "train/a.png": original,
        "train/smaller.jpg": original.resize((100, 80)),
        "train/next_frame.jpg": original.crop((3, 1, 200, 160)),
        "val/mirrored.jpg": ImageOps.mirror(original),
        "train/x_jpg.rf.1.jpg": create_texture_image(2),
        "train/x_jpg.rf.2.jpg": create_texture_image(3),
    } | {f"train/other{seed}.jpg": create_texture_image(seed) for seed in range(4, 60)}
    for name, image in images.items():
        write_file(
            (tmp_path / name).with_suffix(".xml"),
            create_voc_xml(("cat", 9, 9, 50, 50), size=image.size),
        )
        image.save(tmp_path / name)
    dataset = load_readable_dataset(tmp_path)
    groups = {sample.path.stem: sample.group for sample in dataset.samples}
    assert groups["a"] == groups["smaller"] == groups["next_frame"] == groups["mirrored"]
    assert groups["x_jpg.rf.1"] == groups["x_jpg.rf.2"]
    assert len(set(groups.values())) == 58
    assert [Path(problem.file).name for problem in dataset.problems] == ["mirrored.jpg"]
