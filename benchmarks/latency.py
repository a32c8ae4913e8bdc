"""Median latency of a `Detector` call, from RGB arrays to boxes. The result is printed as JSON."""

import json

import numpy as np
from PIL import Image

from benchmarks.common.console import create_parser
from benchmarks.common.timing import measure_median_milliseconds
from yolight import Detector


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("weights")
    parser.add_argument("image")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--image-size", type=int, help="default: the model's")
    options = parser.parse_args()

    detector = Detector.load(options.weights, device=options.device, image_size=options.image_size)
    pixels = np.array(Image.open(options.image).convert("RGB"))
    images = [pixels] * options.batch_size if options.batch_size > 1 else pixels
    milliseconds = measure_median_milliseconds(lambda: detector(images))
    print(json.dumps({"milliseconds": milliseconds, "box_count": len(detector(pixels))}))


if __name__ == "__main__":
    main()
