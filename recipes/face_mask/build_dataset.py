"""Build the face-mask model's training dataset, in Pascal VOC format."""

import argparse
import logging
import shutil
import sys
from dataclasses import astuple, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from recipes.face_mask.annotations import CLASSES, IGNORED, LabelledFile, get_image_size
from recipes.face_mask.degradation import degrade_image
from recipes.face_mask.inputs import InputDirectories, Teacher, label_inputs, map_with_progress
from recipes.face_mask.sources import PERCENTAGES, Source, create_sources, sample_files
from recipes.face_mask.yunet import FaceDetector, YuNet
from yolight import Detector, UserError
from yolight.datasets.formats import voc
from yolight.datasets.writer import require_dedicated_directory
from yolight.errors import require
from yolight.structures.samples import Dataset, Sample
from yolight.system.output_directory import OutputDirectory

log = logging.getLogger(__name__)

TEACHER_THRESHOLD = 0.1
JPEG_QUALITY, DEGRADED_JPEG_QUALITY_RANGE = 95, (30, 95)


class ImageJob(NamedTuple):
    """One training image to generate. Its own `rng` makes it independent of thread scheduling."""

    source: Source
    file: LabelledFile
    output_path: Path
    rng: np.random.Generator


def build_dataset(
    directories: InputDirectories,
    detector: FaceDetector,
    teacher: Teacher,
    output_directory: Path,
    image_count: int | None = None,
    seed: int = 0,
) -> None:
    """Label the inputs, generate the training images, and write the dataset.

    Args:
        detector: YuNet.
        teacher: The second teacher, a face-mask model.
        output_directory: A new or empty directory, or the unmodified output of an earlier build.
        image_count: The approximate size of the training split. By default, the size at which each
            corpus image with a face is used once in the source `faces`.
    """
    require(image_count is None or image_count > 0, f"--image-count={image_count} must be above 0.")
    with OutputDirectory(output_directory, "face-mask-dataset", astuple(directories)) as output:
        require_dedicated_directory(output)
        inputs = label_inputs(directories, detector, teacher)
        require(
            inputs.faces,
            f"--corpus={directories.corpus} has no training image with a face in a person's box.",
        )
        image_count = image_count or round(100 * len(inputs.faces) / PERCENTAGES["faces"])
        rng = np.random.default_rng(seed)
        jobs = []
        for source in create_sources(inputs, rng):
            files = sample_files(source, image_count, rng)
            log.info(f"{source.name}: {len(files):,} images, from {len(source.files):,} inputs.")
            for index, file in enumerate(files):
                path = output.prepare_file(
                    _get_image_name("train", f"{source.name}_{index:06}.jpg")
                )
                jobs.append(ImageJob(source, file, path, rng.spawn(1)[0]))
        train = map_with_progress(_write_training_image, jobs, "writing")
        validation = [
            _copy_validation_image(sample, index, output)
            for index, sample in enumerate(inputs.validation)
        ]
        for name, text in voc.serialize_dataset(Dataset("voc", CLASSES, train, validation, [])):
            output.prepare_file(name).write_text(text, encoding="utf-8")
    log.info(f"Wrote {len(train):,} train and {len(validation):,} val images to {output.path}.")


def _get_image_name(split: str, file_name: str) -> Path:
    return Path(voc.IMAGE_DIRECTORY.format(split=split), file_name)


def _write_training_image(job: ImageJob) -> Sample:
    source, file, path, rng = job
    labelled = source.transform(file.load_image(), rng) if source.transform else file.load_image()
    image, quality = labelled.image, JPEG_QUALITY
    if source.is_degraded:
        image, quality = degrade_image(image, rng), int(rng.integers(*DEGRADED_JPEG_QUALITY_RANGE))
    # The comment gives each repeat its own digest: merging datasets drops identical files.
    Image.fromarray(image).save(path, "JPEG", quality=quality, comment=path.name)

    size = get_image_size(image)
    annotations = labelled.annotations.clip_boxes(size)
    boxes, class_ids = annotations.boxes.astype(np.float32), annotations.class_ids
    labels = np.eye(len(CLASSES), dtype=bool)[class_ids]  # an ignored region gets the last class
    # The loader drops a model-labelled image without boxes, and these are the negatives.
    is_model_labelled = source.is_model_labelled and len(boxes) > 0
    return Sample(
        str(path), size, boxes, labels, class_ids == IGNORED, is_model_labelled=is_model_labelled
    )


def _copy_validation_image(sample: Sample, index: int, output: OutputDirectory) -> Sample:
    path = output.prepare_file(_get_image_name("val", f"val_{index:06}{sample.path.suffix}"))
    shutil.copyfile(sample.path, path)
    return replace(sample, file=str(path))


def load_teacher(weights: str) -> Teacher:
    """Load the second teacher from `weights`: a run, a weights file or `packaged`."""
    teacher = Detector.load(weights, threshold=TEACHER_THRESHOLD, device="cpu", threads=1)
    require(
        sorted(teacher.classes) == sorted(CLASSES),
        f"--teacher={weights} is not a face-mask model: its classes must be {', '.join(CLASSES)}.",
    )
    return teacher


def main(argv: list[str] | None = None) -> None:
    """Run the command with the arguments `argv`; by default, those of the process."""
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, description in {
        "--face-mask": "the Face Mask Detection dataset, with train and val splits",
        "--bare-faces": "the dataset of FairFace portraits",
        "--people": "the dataset of Open Images photographs with face boxes",
        "--fairface": "a directory of FairFace's tight crops",
        "--corpus": "an object detection dataset with the class `person`",
        "--yunet": "YuNet's ONNX file",
        "--out": "the output directory",
    }.items():
        parser.add_argument(flag, type=Path, required=True, help=description)
    parser.add_argument("--teacher", default="packaged", help="the second teacher's weights")
    parser.add_argument("--image-count", type=int, help="the size of the training split")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    directories = InputDirectories(
        args.face_mask, args.bare_faces, args.people, args.fairface, args.corpus
    )
    try:
        detector, teacher = YuNet(args.yunet), load_teacher(args.teacher)
        build_dataset(directories, detector, teacher, args.out, args.image_count, args.seed)
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
