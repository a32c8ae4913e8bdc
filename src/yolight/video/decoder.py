"""Decodes video files and network streams with FFmpeg."""

import math
import ssl
import time
import zlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from yolight.errors import UserError, require
from yolight.video.capture import AudioChunk, AudioTrack, Capture, TimedFrames
from yolight.video.demuxer import (
    READ_TIMEOUT_SECONDS,
    Demuxer,
    Timeline,
    describe_ffmpeg_error,
    get_format_name,
)
from yolight.video.frames import Orientation
from yolight.video.hls import HlsDownloader
from yolight.video.sources import Source

# In a format that allows discontinuities, such as MPEG-TS, a larger step is one, and not a pause.
MAX_FORWARD_STEP_SECONDS = 10.0
MAX_REPLAY_SECONDS = 60.0  # of already decoded video that a playlist repeats after a reconnection
PLAYLIST_FORMATS = {"hls", "dash"}
TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg renders these text files as video
TLS_PROTOCOLS = {"https", "rtsps", "rtmps", "tls"}


class FfmpegDecoder(Capture):
    """Decodes a file or URL. With `keep_audio`, it also fills `audio_queue`."""

    def __init__(self, source: Source, keep_audio: bool) -> None:
        super().__init__(source)
        self.keep_audio = keep_audio
        self._timeline = Timeline()
        self._first_packet_key: tuple[int | None, int] | None = None  # (DTS, CRC-32)
        self._last_timestamp = -math.inf  # of a video packet, in seconds on the source's clock
        self._last_arrival_time: float | None = None
        self._first_arrival_time: float | None = None
        self._ended_without_error = False

    def iterate_frames(self) -> TimedFrames:
        try:
            yield from self._read_container()
        except av.FFmpegError as error:  # not chained, as its text contains the URL
            reason = describe_ffmpeg_error(error)
            message = f"{self.source.display_name} cannot be read as a video: {reason}."
            raise UserError(message) from None

    def _read_container(self) -> TimedFrames:
        with self._open_container() as container:
            video_stream = self._select_video_stream(container)
            was_live, self.is_live = self.is_live, _is_live(self.source, container)
            if was_live and not self.is_live and self._ended_without_error:
                self.has_ended = True  # the live playlist has been finalised
                return
            self.is_live |= was_live
            self._read_stream_info(container, video_stream)
            yield from self._decode_streams(container, video_stream)

    def _open_container(self) -> InputContainer:
        location, protocol = self.source.location, self.source.protocol
        # With "genpts" disabled, the decoder can detect timestamps that are out of order.
        options = {"fflags": "-genpts"}
        if isinstance(location, Path):  # as a string, "a:b.mp4" would name a protocol
            return av.open(location, "r", container_options=options)
        scheme, _, address = str(location).partition(":")
        return av.open(
            f"{scheme.lower()}:{address}",
            "r",
            "hls" if protocol == "hls" else None,
            container_options=options | _get_network_options(protocol),
            timeout=READ_TIMEOUT_SECONDS,
            io_open=HlsDownloader(self.source.display_name).open_url if protocol == "hls" else None,
        )

    def _select_video_stream(self, container: InputContainer) -> av.VideoStream:
        """Return the video stream with the highest resolution, ignoring cover art."""
        streams = [
            stream
            for stream in container.streams.video
            if stream.codec_context and not stream.disposition & Disposition.attached_pic
        ]
        require(
            streams and get_format_name(container) not in TEXT_FORMATS,
            f"{self.source.display_name} contains no image or video in a supported format.",
        )
        return max(
            streams, key=lambda stream: stream.codec_context.width * stream.codec_context.height
        )

    def _read_stream_info(self, container: InputContainer, video_stream: av.VideoStream) -> None:
        if frame_rate := video_stream.guessed_rate:
            self.frame_rate = Fraction(frame_rate.numerator, frame_rate.denominator)
        self.frame_count = video_stream.frames
        if ratio := video_stream.sample_aspect_ratio:
            self.sample_aspect_ratio = Fraction(ratio.numerator, ratio.denominator)
        if self.keep_audio and self._first_packet_key is None:
            codecs = [stream.codec_context for stream in _get_decodable_audio_streams(container)]
            self.audio_tracks = [AudioTrack(codec.sample_rate, codec.channels) for codec in codecs]
            self.unsupported_audio_track_count = len(container.streams.audio) - len(codecs)

    def _decode_streams(
        self, container: InputContainer, video_stream: av.VideoStream
    ) -> TimedFrames:
        codec = _get_video_codec(video_stream)
        codec.thread_type = "SLICE" if self.is_live else "AUTO"  # frame threading adds latency
        audio_streams = _get_decodable_audio_streams(container)[: len(self.audio_tracks)]
        track_indices = {stream.index: index for index, stream in enumerate(audio_streams)}
        uses_arrival_time = self.is_live and _lacks_timestamps(container)
        is_first_frame = True
        for packet in self._iterate_packets(container, video_stream):
            if packet.stream is video_stream:
                for frame in self._decode_packet(codec, packet):
                    if is_first_frame:
                        self.orientation, is_first_frame = Orientation.from_frame(frame), False
                    timestamp = frame.best_effort_timestamp
                    seconds = None if timestamp is None else float(timestamp * packet.time_base)
                    yield self._get_arrival_time() if uses_arrival_time else seconds, frame
            elif (track_index := track_indices.get(packet.stream_index)) is not None:
                for frame in self._decode_packet(audio_streams[track_index].codec_context, packet):
                    seconds = None if frame.pts is None else float(frame.pts * packet.time_base)
                    self.audio_queue.append(AudioChunk(track_index, seconds, frame))

    def _decode_packet(self, codec: av.CodecContext, packet: av.Packet) -> list:
        """Return the frames that `packet` completes. A corrupt packet is counted and skipped."""
        try:
            return list(codec.decode(packet))
        except av.FFmpegError:
            self.corrupt_packet_count += 1
            return []

    def _iterate_packets(
        self, container: InputContainer, video_stream: av.VideoStream
    ) -> Iterator[av.Packet]:
        """Yield the video and audio packets, with their timestamps mapped to the timeline."""
        is_playlist = get_format_name(container) in PLAYLIST_FORMATS
        resume_timestamp = self._last_timestamp if is_playlist else -math.inf
        demuxer = Demuxer(container, video_stream)
        has_started_segment, has_video_packet = False, False
        for packet in demuxer:
            if packet.stream is video_stream and not has_video_packet:
                has_video_packet = True
                if self._is_replay(packet) and not (is_playlist or _lacks_timestamps(container)):
                    self.has_ended = True
                    return
            timestamp = packet.pts if packet.dts is None else packet.dts
            if timestamp is not None:
                seconds = float(timestamp * packet.time_base)
                if not has_started_segment:
                    has_started_segment = True
                    self._start_segment(container, packet)
                if resume_timestamp - MAX_REPLAY_SECONDS < seconds <= resume_timestamp:
                    continue
                if packet.stream is video_stream:
                    self._last_timestamp, self._last_arrival_time = seconds, time.monotonic()
                self._shift_timestamps(packet, seconds)
            yield packet
        self._ended_without_error = demuxer.error is None
        if not self.is_live and (reason := demuxer.describe_truncation()):
            raise UserError(f"{self.source.display_name} is truncated: {reason}.")

    def _start_segment(self, container: InputContainer, first_packet: av.Packet) -> None:
        start_time = float((first_packet.pts or first_packet.dts or 0) * first_packet.time_base)
        if container.start_time is not None:
            start_time = container.start_time / av.time_base
        gap = 0.0 if self._last_arrival_time is None else time.monotonic() - self._last_arrival_time
        if (
            get_format_name(container) in PLAYLIST_FORMATS
            and 0 <= self._last_timestamp - start_time < MAX_REPLAY_SECONDS
        ):
            start_time, gap = self._last_timestamp, 0.0  # resume after the last decoded packet
        allows_discontinuities = Flags.ts_discont in Flags(container.format.flags)
        self._timeline.start_segment(
            start_time, gap, MAX_FORWARD_STEP_SECONDS if allows_discontinuities else math.inf
        )

    def _shift_timestamps(self, packet: av.Packet, seconds: float) -> None:
        if packet.dts is None:  # PTS is not monotonic, so it cannot reveal a discontinuity
            offset = self._timeline.get_offset(packet.stream_index)
        else:
            duration = float((packet.duration or 0) * packet.time_base)
            offset = self._timeline.update_offset(packet.stream_index, seconds, duration)
        offset_ticks = round(offset / packet.time_base)
        packet.pts = None if packet.pts is None else packet.pts + offset_ticks
        packet.dts = None if packet.dts is None else packet.dts + offset_ticks

    def _is_replay(self, first_packet: av.Packet) -> bool:
        """Record `first_packet`, and return whether the previous connection began with it too.

        The server is then sending a recording again, and the source is not really live.
        """
        previous_key = self._first_packet_key
        self._first_packet_key = first_packet.dts, zlib.crc32(first_packet)
        return previous_key == self._first_packet_key

    def _get_arrival_time(self) -> float:
        """Return the wall-clock seconds since the first call."""
        now = time.monotonic()
        self._first_arrival_time = self._first_arrival_time or now
        return now - self._first_arrival_time


def _get_network_options(protocol: str | None) -> dict[str, str]:
    options = {"fpsprobesize": "0"}  # otherwise FFmpeg buffers frames to estimate the frame rate
    if protocol == "hls":
        options["http_persistent"] = "0"  # FFmpeg can reuse only connections that it opened
    if protocol == "rtsp":
        options["rtsp_flags"] = "prefer_tcp"  # with UDP as the fallback
    if protocol in TLS_PROTOCOLS:
        options["tls_verify"] = "1"
        # The bundle that Python uses, or SSL_CERT_FILE. Without one, FFmpeg uses the system store.
        if ca_file := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = ca_file
    return options


def _is_live(source: Source, container: InputContainer) -> bool:
    has_size = (container.size or 0) > 0 and get_format_name(container) not in PLAYLIST_FORMATS
    return source.is_stream and not container.duration and not has_size


def _lacks_timestamps(container: InputContainer) -> bool:
    """Return True for formats such as Motion JPEG, for which FFmpeg assumes 25 frames/s."""
    return Flags.no_timestamps in Flags(container.format.flags)


def _get_decodable_audio_streams(container: InputContainer) -> list[av.AudioStream]:
    streams = container.streams.audio
    return [
        stream for stream in streams if stream.codec_context and stream.codec_context.sample_rate
    ]


def _get_video_codec(stream: av.VideoStream) -> av.CodecContext:
    """Return the stream's decoder, or libvpx for VP8 or VP9 with alpha, which FFmpeg's ignores."""
    codec = stream.codec_context
    alpha_mode = {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode")
    if alpha_mode == "1" and codec.name in ("vp8", "vp9"):
        codec = av.CodecContext.create("libvpx" if codec.name == "vp8" else "libvpx-vp9", "r")
    return codec
