"""`Detector`, the public interface for running a trained model on images and video."""

import operator
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from PIL import Image

from yolight.errors import UserError, require
from yolight.inference.pipeline import InferencePipeline
from yolight.inference.runtimes import open_runtime
from yolight.inference.runtimes.hugging_face_runtime import HuggingFaceRuntime
from yolight.inference.settings import Threshold, override_thresholds
from yolight.runs import Weights
from yolight.structures.detections import ClassNames, Detections, validate_class_names
from yolight.structures.letterbox import Size
from yolight.system.image_inputs import ChannelOrder, EncodedImage, ImageInput, is_image_batch

if TYPE_CHECKING:
    from yolight.video.pipeline import TrackedFrame

MAX_CLASSES_IN_REPR = 6


class Detector(InferencePipeline):
    """A model that is called on an image or a batch of images. `Detector.load` creates one.

    Threads may share one, and it can be pickled for other processes.
    """

    @classmethod
    def load(
        cls,
        weights: Weights = None,
        *,
        threshold: Threshold = None,
        image_size: int | Size | None = None,
        tile: bool = False,
        device: str = "auto",
        threads: int = 0,
        channel_order: ChannelOrder = "rgb",
    ) -> Detector:
        """Load a model.

        Args:
            weights: A run directory, a `.safetensors`, `.ckpt` or `.onnx` file, a packaged model's
                name, or `hf:NAME` for a Hugging Face model. None is the face-mask model.
            threshold: The minimum score, or a mapping from class names to minimum scores. Classes
                without one use the model's stored threshold.
            image_size: The side, or (width, height), that images are fitted into. None is the
                model's stored size.
            tile: Use tiled inference at full resolution, for small objects in large images.
            device: auto, cpu, cuda, cuda:N or mps.
            threads: The thread limit of one ONNX Runtime call; 0 is every core.
            channel_order: The channel order of arrays and tensors; OpenCV's is "bgr".

        Returns:
            The detector.
        """
        runtime = open_runtime(weights, device, operator.index(threads))
        is_fixed_size = isinstance(runtime, HuggingFaceRuntime) and not runtime.is_resizable
        require(
            image_size is None or not is_fixed_size,
            f"image_size={image_size} cannot be applied: the image processor of {weights} has a "
            "fixed input size. Omit it, and use tile=true for small objects.",
        )
        return cls(runtime, threshold, image_size, tile, channel_order)

    def __repr__(self) -> str:
        shown_thresholds = list(self.thresholds.items())[:MAX_CLASSES_IN_REPR]
        classes = [f"{name} from {threshold:.2g}" for name, threshold in shown_thresholds]
        if len(self.classes) > MAX_CLASSES_IN_REPR:
            classes.append(f"and {len(self.classes) - MAX_CLASSES_IN_REPR} more")
        size = "full size" if self.tile else "{}x{}".format(*self.image_size)
        tiles = " in tiles of {}x{}".format(*self._input_size) if self._is_tiled else ""
        return f"<Detector at {size}{tiles}: {', '.join(classes)}>"

    def with_settings(
        self,
        threshold: Threshold = None,
        image_size: int | Size | None = None,
        tile: bool | None = None,
        channel_order: ChannelOrder | None = None,
    ) -> Detector:
        """Return a detector that shares this model, with the settings that are not None changed."""
        return Detector(
            self.runtime,
            override_thresholds(self.thresholds, threshold),
            self.image_size if image_size is None else image_size,
            self.tile if tile is None else tile,
            self.channel_order if channel_order is None else channel_order,
        )

    def track(self, source: str | int | os.PathLike[str]) -> "Iterator[TrackedFrame]":
        """Yield each frame of a video file, camera index or stream URL, with tracked objects."""
        from yolight.video.pipeline import track_video  # PyAV is slow to import

        return track_video(self, source)

    @overload
    def __call__(
        self,
        images: list | tuple,
        *,
        threshold: Threshold = None,
        classes: ClassNames | None = None,
        channel_order: ChannelOrder | None = None,
    ) -> list[Detections]: ...
    @overload
    def __call__(
        self,
        images: str | os.PathLike[str] | EncodedImage | Image.Image,
        *,
        threshold: Threshold = None,
        classes: ClassNames | None = None,
        channel_order: ChannelOrder | None = None,
    ) -> Detections: ...
    @overload
    def __call__(  # for an array or a tensor, the result depends on the number of dimensions
        self,
        images: ImageInput,
        *,
        threshold: Threshold = None,
        classes: ClassNames | None = None,
        channel_order: ChannelOrder | None = None,
    ) -> Any: ...
    def __call__(
        self,
        images: Any,
        *,
        threshold: Threshold = None,
        classes: ClassNames | None = None,
        channel_order: ChannelOrder | None = None,
    ) -> Detections | list[Detections]:
        """Detect objects in one image or in a batch.

        Args:
            images: One image of a type that `load_rgb_image` accepts, or a batch: a list or
                tuple of images, or an array or tensor with a leading batch axis.
            threshold: Overrides the detector's thresholds for this call.
            classes: The class name or names to keep. None keeps all.
            channel_order: Overrides the detector's channel order for this call.

        Returns:
            The image's `Detections`, or a list with one for each image of a batch.
        """
        detector = self
        if threshold is not None or channel_order is not None:
            detector = self.with_settings(threshold, channel_order=channel_order)
        if is_image_batch(images):
            return list(detector.stream(images, classes=classes))
        detections = detector.detect_pixels(*detector._load_image(images))
        return detections if classes is None else detections.of_classes(classes)

    def stream(
        self,
        images: Iterable[ImageInput],
        *,
        threshold: Threshold = None,
        classes: ClassNames | None = None,
    ) -> Iterator[Detections]:
        """Yield each image's `Detections` in order, holding only a few images at a time.

        Args:
            images: Any number of images.
            threshold: Overrides the detector's thresholds for this call.
            classes: The class name or names to keep. None keeps all.
        """
        require(
            not isinstance(images, str | bytes | os.PathLike),
            "stream takes an iterable of images, not one path or file. Call detector(image).",
        )
        names = None if classes is None else validate_class_names(classes, self.classes)
        for detections in self.with_settings(threshold)._detect_images(images):
            yield detections if names is None else detections.of_classes(names)

    def _load_image(self, image: ImageInput) -> tuple[np.ndarray, Size]:
        try:
            return super()._load_image(image)
        except UserError:
            if isinstance(image, str | os.PathLike):
                _require_image_file(os.fspath(image))
            raise


def _require_image_file(name: str) -> None:
    """Raise an error that names the right call if `name` is a URL, a directory or a video."""
    from yolight.video.sources import VIDEO_SUFFIXES

    require(  # first, so that no message repeats a URL's credentials
        "://" not in name,
        "A detector is called on files, not on URLs. For a stream, loop over detector.track(url); "
        "for an image, call yolight.predict(source=url).",
    )
    predict_call = f"yolight.predict(source={name!r})"
    require(
        not Path(name).is_dir(),
        f"{name} is a directory. Call {predict_call}, or detector.stream(paths) on its images.",
    )
    require(
        Path(name).suffix.lower() not in VIDEO_SUFFIXES,
        f"{name} is a video. Loop over detector.track({name!r}), or call {predict_call}.",
    )
