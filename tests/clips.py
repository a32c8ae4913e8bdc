"""Small synthetic videos, and readers for the result files of `predict`."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

import yolight

SQUARES_MODEL = Path(__file__).parent / "stored" / "format1.onnx"  # detects red and blue squares
RED, BLUE = (230, 40, 30), (30, 60, 230)
OUTPUT_DIRECTORY = "predictions"


def create_texture(seed=0, size=(96, 64), cell_size=16):
    """Return a smooth grey texture that is uncorrelated with that of any other seed."""
    shape = (size[1] // cell_size + 2, size[0] // cell_size + 2, 3)
    noise = np.random.default_rng(seed).integers(90, 154, shape, np.uint8)
    return cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)


def draw_scene(red=(8, 8), blue=(60, 30), side=24):
    """Draw a red and a blue square at these top-left corners, with stripes that a blur removes."""
    pixels = create_texture()
    for corner, colour in ((red, RED), (blue, BLUE)):
        if corner:
            square = pixels[corner[1] : corner[1] + side, corner[0] : corner[0] + side]
            square[:] = colour
            square[::2] -= 20
    return pixels


def draw_panning_frames(frame_count):
    """Return frames in which the scene moves right by one pixel per frame."""
    return [np.roll(draw_scene(), index, axis=1) for index in range(frame_count)]


def compute_mean_error(pixels, expected):
    """Return the mean absolute difference of two uint8 images."""
    return np.abs(pixels.astype(int) - expected).mean()


def write_clip(path, frames, frame_rate=25, codec="libx264", audio=None, configure=None, **options):
    """Encode RGB or RGBA `frames`, and return `path`.

    `audio` is a (codec, sample rate), for a 440 Hz tone as long as the video. `configure` is called
    with the video stream before encoding, and `options` go to `av.open`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", **options) as container:
        video_stream = container.add_stream(codec, frame_rate)
        video_stream.codec_context.height, video_stream.codec_context.width = frames[0].shape[:2]
        audio_stream = audio and container.add_stream(*audio, layout="mono")
        if configure:
            configure(video_stream)
        for pixels in frames:
            pixel_format = "rgba" if pixels.shape[2] == 4 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format=pixel_format)
            container.mux(video_stream.encode(frame))
        container.mux(video_stream.encode())
        if audio_stream:
            sample_rate = audio_stream.codec_context.sample_rate
            times = np.arange(round(len(frames) / Fraction(frame_rate) * sample_rate)) / sample_rate
            samples = np.sin(2 * np.pi * 440 * times).astype(np.float32) / 2
            tone = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            tone.sample_rate, tone.pts = sample_rate, 0
            container.mux([*audio_stream.encode(tone), *audio_stream.encode()])
    return path


def decode_frames(path, stream_type="video"):
    with av.open(f"file:{path}") as container:
        return list(container.decode(**{stream_type: 0}))


def measure_audio(path):
    """Return the dominant frequency in Hz and the duration in seconds of the first audio track."""
    frames = decode_frames(path, "audio")
    samples = np.hstack([frame.to_ndarray()[0] for frame in frames])
    duration = len(samples) / frames[0].rate
    return np.abs(np.fft.rfft(samples)).argmax() / duration, duration


def run_predict(source, out=OUTPUT_DIRECTORY, **options):
    return yolight.predict(source=source, out=out, **{"weights": SQUARES_MODEL, **options})


def read_detection_rows(out=OUTPUT_DIRECTORY):
    return [json.loads(line) for line in Path(out, "detections.jsonl").read_text().splitlines()]


def read_csv_rows(name, out=OUTPUT_DIRECTORY):
    with Path(out, name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_summary(out=OUTPUT_DIRECTORY):
    return json.loads(Path(out, "summary.json").read_text())
