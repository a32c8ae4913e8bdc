"""Packet-level handling of a container: truncation checks and timestamp discontinuities."""

import math
from collections.abc import Iterator

import av
from av.container import InputContainer

READ_TIMEOUT_SECONDS = 10  # without data; then a stream counts as disconnected
DURATION_TOLERANCE_SECONDS = 0.3  # by which a complete file may be shorter than its header says
# FFmpeg estimates the duration of other formats from their data, so it cannot reveal truncation.
FORMATS_WITH_DURATION = {"mov", "matroska", "avi", "flv", "asf"}
TS_PACKET_SIZES = (188, 192, 204)  # bytes

MAX_BACKWARD_STEP_SECONDS = 0.1  # a timestamp that decreases by more is a discontinuity
SHARED_DISCONTINUITY_SECONDS = 2.0  # discontinuities of two streams within this get one offset


def get_format_name(container: InputContainer) -> str:
    """Return the first of the demuxer's names, such as "mov" for "mov,mp4,m4a"."""
    return container.format.name.partition(",")[0]


def describe_ffmpeg_error(error: av.FFmpegError) -> str:
    """Return the cause of `error` without the URL, which may contain a password."""
    return (
        f"timed out after {READ_TIMEOUT_SECONDS} s"
        if isinstance(error, av.ExitError)
        else str(error.strerror)
    )


class Demuxer:
    """Iterates over the packets of `video_stream` and all audio streams, and detects truncation."""

    def __init__(self, container: InputContainer, video_stream: av.VideoStream) -> None:
        self._container, self._video_stream = container, video_stream
        self._streams = [video_stream, *container.streams.audio]
        self.error: av.FFmpegError | None = None  # that ended the iteration
        self._end_time = 0.0  # seconds; the maximum over all streams
        self._is_last_packet_corrupt = False

    def __iter__(self) -> Iterator[av.Packet]:
        """Yield the packets, and then one empty flush packet per stream, even after an error."""
        default_duration = 1 / (self._video_stream.guessed_rate or 1)
        try:
            for packet in self._container.demux():
                timestamps = [value for value in (packet.pts, packet.dts) if value is not None]
                if timestamps:
                    duration = (packet.duration or 0) * packet.time_base or default_duration
                    end_time = float(max(timestamps) * packet.time_base + duration)
                    self._end_time = max(self._end_time, end_time)
                if packet.size and packet.stream in self._streams:
                    self._is_last_packet_corrupt = packet.is_corrupt
                    yield packet
        except av.FFmpegError as error:
            self.error = error
        for stream in self._streams:
            flush_packet = av.Packet()
            flush_packet.stream = stream
            if stream.time_base:
                flush_packet.time_base = stream.time_base
            yield flush_packet

    def describe_truncation(self) -> str | None:
        """Return the evidence that the source is truncated, or None. Call it after iterating."""
        header_duration = self._get_header_duration()
        if self._end_time < header_duration - DURATION_TOLERANCE_SECONDS:
            return f"it contains {self._end_time:.1f} of {header_duration:.1f} seconds"
        # Without Content-Length, FFmpeg ends even a complete download with an error.
        if self.error and not header_duration:
            return describe_ffmpeg_error(self.error)
        file_size = self._container.size or 0
        has_partial_packet = all(file_size % packet_size for packet_size in TS_PACKET_SIZES)
        is_transport_stream = get_format_name(self._container) == "mpegts"
        if self._is_last_packet_corrupt or (
            is_transport_stream and file_size > 0 and has_partial_packet
        ):
            return "its last packet is incomplete"
        return None

    def _get_header_duration(self) -> float:
        """Return the duration in the container's header, in seconds, or 0 if it has none."""
        format_name, stream = get_format_name(self._container), self._video_stream
        if format_name not in FORMATS_WITH_DURATION or not stream.time_base:
            return 0.0
        if format_name == "avi":  # FFmpeg reduces a truncated AVI's duration, but not `frames`
            return float(stream.frames * stream.time_base)
        if format_name == "mov":  # its other tracks, such as chapters, may yield no packets
            return float((stream.duration or 0) * stream.time_base)
        return (self._container.duration or 0) / av.time_base


class Timeline:
    """Maps the timestamps of all streams to one continuous clock, in seconds.

    Timestamps restart or jump in concatenated recordings, and when a camera reboots. Packets after
    such a discontinuity are shifted to the end of the previous segment. All streams get the same
    offset, which keeps audio and video in sync.
    """

    def __init__(self) -> None:
        self.end_time = 0.0  # of all packets so far
        self._max_forward_step = math.inf
        self._newest_offset = 0.0
        self._offsets: dict[int, float] = {}  # by stream index
        self._last_times: dict[int, float] = {}  # by stream index, including the offset

    def start_segment(self, first_timestamp: float, gap: float, max_forward_step: float) -> None:
        """Start a file or connection.

        Args:
            first_timestamp: The segment's start on the source's clock.
            gap: Seconds between the end of the previous segment and this one.
            max_forward_step: A timestamp that increases by more is a discontinuity.
        """
        self._newest_offset = self.end_time + gap - first_timestamp
        self._max_forward_step = max_forward_step
        self._offsets, self._last_times = {}, {}

    def get_offset(self, stream_index: int) -> float:
        """Return the stream's current offset in seconds."""
        return self._offsets.get(stream_index, self._newest_offset)

    def update_offset(self, stream_index: int, timestamp: float, duration: float) -> float:
        """Record a packet's decoding `timestamp` and `duration`, and return its offset."""
        offset = self.get_offset(stream_index)
        last_time = self._last_times.get(stream_index, timestamp + offset)
        step = timestamp + offset - last_time
        if not -MAX_BACKWARD_STEP_SECONDS <= step <= self._max_forward_step:
            step = timestamp + self._newest_offset - last_time
            is_shared = -MAX_BACKWARD_STEP_SECONDS <= step <= SHARED_DISCONTINUITY_SECONDS
            if not is_shared:
                self._newest_offset = self.end_time - timestamp
            offset = self._newest_offset
        self._offsets[stream_index] = offset
        self._last_times[stream_index] = timestamp + offset
        self.end_time = max(self.end_time, timestamp + offset + duration)
        return offset
