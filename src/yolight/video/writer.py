"""Encodes the annotated or blurred video as H.264 and AAC in MP4, which every player supports."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter

from yolight.video.capture import AudioChunk, AudioTrack, Capture
from yolight.video.frames import Frame

# Seconds. It divides the frame duration of every common frame rate, including NTSC's.
TIME_BASE = Fraction(1, 120_000)
X264_OPTIONS = {"preset": "superfast", "crf": "22"}
# Self-contained fragments of one second keep memory constant, and limit the loss at a power cut.
FRAGMENTED_MP4_OPTIONS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000"}

# ITU-T H.273 code points of colour matrices, and FFmpeg's value for the limited range.
UNSPECIFIED_MATRIX, BT601, BT2020 = 2, 6, 9
LIMITED_RANGE = 1

AAC_SAMPLE_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
AAC_LAYOUTS = {1: "mono", 6: "5.1"}  # by channel count; any other count becomes stereo
AAC_BITS_PER_SAMPLE = 2  # 192 kbit/s for stereo at 48 kHz
MAX_AUDIO_DRIFT_SECONDS = 0.05  # beyond it, samples are dropped or silence is inserted


class VideoWriter:
    """Writes frames with the source's timing, colour tags and audio, and no other metadata.

    Closing it at any point leaves a playable file.

    Args:
        path: The MP4 file to create.
        capture: The open source. Its `audio_queue` is consumed as frames are written.
        first_frame: Determines the output's size and colour tags.
    """

    def __init__(self, path: Path, capture: Capture, first_frame: Frame) -> None:
        self._capture = capture
        options = FRAGMENTED_MP4_OPTIONS if capture.is_live else {}
        self._container = av.open(path, "w", "mp4", container_options=options)
        self._video_stream = self._container.add_stream("libx264", capture.frame_rate, X264_OPTIONS)
        self._encoder = self._video_stream.codec_context
        self._video_stream.time_base = self._encoder.time_base = TIME_BASE
        self._encoder.thread_type = "AUTO"
        self._configure_size(first_frame)
        self._configure_colours(first_frame.av_frame)
        self._reformatter = VideoReformatter()
        self._audio_writers = [
            AudioWriter(self._container, track) for track in capture.audio_tracks
        ]

    def write_frame(self, time: float, pixels: np.ndarray) -> None:
        """Encode uint8 RGB `pixels` [height, width, 3] at `time` seconds, and the queued audio."""
        av_frame = self._convert_to_yuv(self._fit_to_output_size(pixels))
        av_frame.pts, av_frame.time_base = round(time / TIME_BASE), TIME_BASE
        # The muxer uses only the last frame's duration.
        av_frame.duration = round(1 / self._capture.frame_rate / TIME_BASE)
        self._container.mux(self._video_stream.encode(av_frame))
        self._write_queued_audio()

    def close(self) -> None:
        """Flush the encoders and finalise the file."""
        with self._container:
            self._container.mux(self._video_stream.encode())
            self._write_queued_audio()
            for audio_writer in self._audio_writers:
                audio_writer.flush_encoder()

    def _configure_size(self, first_frame: Frame) -> None:
        width, height = first_frame.size
        sample_aspect_ratio = self._capture.sample_aspect_ratio
        if first_frame.orientation.transpose:
            sample_aspect_ratio = 1 / sample_aspect_ratio
        self._encoder.width = width + width % 2  # 4:2:0 subsampling needs even dimensions
        self._encoder.height = height + height % 2
        self._encoder.sample_aspect_ratio = sample_aspect_ratio

    def _configure_colours(self, av_frame: av.VideoFrame) -> None:
        """Set the colour tags.

        An untagged source is decoded and encoded as BT.601 and stays untagged, so a player assumes
        the same matrix for both files.
        """
        encoder = self._encoder
        keeps_matrix = (
            av_frame.colorspace in (UNSPECIFIED_MATRIX, BT2020) and not av_frame.format.is_rgb
        )
        encoder.colorspace = av_frame.colorspace if keeps_matrix else BT601
        encoder.color_range = LIMITED_RANGE
        encoder.color_primaries = av_frame.color_primaries
        encoder.color_trc = av_frame.color_trc

    def _fit_to_output_size(self, pixels: np.ndarray) -> np.ndarray:
        width, height = self._encoder.width, self._encoder.height
        pad_bottom, pad_right = height - pixels.shape[0], width - pixels.shape[1]
        if pad_bottom == pad_right == 0:
            return pixels
        if {pad_bottom, pad_right} <= {0, 1}:
            return cv2.copyMakeBorder(pixels, 0, pad_bottom, 0, pad_right, cv2.BORDER_REPLICATE)
        return cv2.resize(pixels, (width, height))  # the source's resolution has changed

    def _convert_to_yuv(self, pixels: np.ndarray) -> av.VideoFrame:
        if self._encoder.colorspace == BT2020:  # players require this matrix for HDR
            av_frame = av.VideoFrame.from_numpy_buffer(pixels, format="rgb24")
            return self._reformatter.reformat(
                av_frame, format="yuv420p", dst_colorspace=BT2020, dst_color_range=LIMITED_RANGE
            )
        # OpenCV supports only BT.601, and is four times as fast as the reformatter.
        planes = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), np.uint8)
        return av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")

    def _write_queued_audio(self) -> None:
        while self._capture.audio_queue:
            chunk = self._capture.audio_queue.popleft()
            self._audio_writers[chunk.track_index].write_chunk(chunk)


class AudioWriter:
    """Encodes audio of any sample format as one continuous AAC track, with silence in its gaps."""

    def __init__(self, container: OutputContainer, track: AudioTrack) -> None:
        self._container = container
        self._sample_rate = (
            track.sample_rate if track.sample_rate in AAC_SAMPLE_RATES else AAC_SAMPLE_RATES[-1]
        )
        layout = AAC_LAYOUTS.get(track.channel_count, "stereo")
        self._stream = container.add_stream(
            "aac", self._sample_rate, {"aac_coder": "fast"}, layout=layout
        )
        self._layout = av.AudioLayout(layout)
        self._stream.codec_context.bit_rate = (
            AAC_BITS_PER_SAMPLE * self._sample_rate * self._layout.nb_channels
        )
        # The (sample format, layout, sample rate) that the resampler is configured for.
        self._input_format: tuple[str, str, int] | None = None
        self._resampler = self._create_resampler()
        self._sample_count = 0  # written so far

    def write_chunk(self, chunk: AudioChunk) -> None:
        """Encode `chunk` at its time, or drop it if that time has already been written."""
        av_frame = chunk.av_frame
        gap = 0.0 if chunk.time is None else chunk.time - self._sample_count / self._sample_rate
        if gap < -MAX_AUDIO_DRIFT_SECONDS:
            return
        if gap > MAX_AUDIO_DRIFT_SECONDS or (gap > 0 and not self._sample_count):
            self._write_silence(round(gap * self._sample_rate))
        input_format = (av_frame.format.name, av_frame.layout.name, av_frame.rate)
        if input_format != self._input_format:
            self._input_format, self._resampler = input_format, self._create_resampler()
        av_frame.pts = None
        for resampled_frame in self._resampler.resample(av_frame):
            self._encode_frame(resampled_frame)

    def flush_encoder(self) -> None:
        """Write the samples that the resampler and the encoder still buffer."""
        for resampled_frame in self._resampler.resample(None):
            self._encode_frame(resampled_frame)
        self._container.mux(self._stream.encode())

    def _create_resampler(self) -> av.AudioResampler:
        return av.AudioResampler("fltp", self._layout, self._sample_rate)

    def _write_silence(self, sample_count: int) -> None:
        for start in range(0, sample_count, self._sample_rate):
            shape = self._layout.nb_channels, min(self._sample_rate, sample_count - start)
            zeros = np.zeros(shape, np.float32)
            silence = av.AudioFrame.from_ndarray(zeros, "fltp", self._layout.name)
            silence.rate = self._sample_rate
            self._encode_frame(silence)

    def _encode_frame(self, av_frame: av.AudioFrame) -> None:
        av_frame.pts, av_frame.time_base = self._sample_count, Fraction(1, self._sample_rate)
        self._sample_count += av_frame.samples
        self._container.mux(self._stream.encode(av_frame))
