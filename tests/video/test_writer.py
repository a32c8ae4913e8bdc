from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from clips import (
    compute_mean_error,
    decode_frames,
    draw_panning_frames,
    draw_scene,
    measure_audio,
    read_detection_rows,
    run_predict,
    write_clip,
)

NTSC_FRAME_RATE = Fraction(30000, 1001)


def test_output_is_orientation_corrected_with_the_source_timing_and_audio(tmp_path):
    clip = write_clip(
        tmp_path / "a: b.mp4",
        [np.rot90(draw_scene(), -1)] * 30,
        NTSC_FRAME_RATE,
        audio=("aac", 48000),
        configure=lambda stream: stream.set_display_rotation(90),
    )
    run_predict(clip, captions=False)
    output_frames = decode_frames("predictions/a: b.mp4")
    expected_times = [float(index / NTSC_FRAME_RATE) for index in range(30)]
    assert [frame.time for frame in output_frames] == pytest.approx(expected_times, abs=1e-5)
    assert [row["time"] for row in read_detection_rows()] == pytest.approx(expected_times, abs=1e-3)
    assert output_frames[0].rotation == 0
    pixels = output_frames[0].to_ndarray(format="rgb24")
    assert np.median(np.abs(pixels.astype(int) - draw_scene())) < 6
    assert measure_audio("predictions/a: b.mp4") == pytest.approx((440, 1), rel=0.04)

    run_predict(clip, sound=False)
    with av.open("file:predictions/a: b.mp4") as container:
        assert not container.streams.audio


@pytest.mark.parametrize(
    ("name", "codec", "audio"),
    [
        ("a.avi", "mpeg4", ("adpcm_ima_wav", 48000)),
        ("a.mov", "libx264", ("pcm_alaw", 8000)),
        ("a.flv", "flv", ("nellymoser", 8000)),
        ("a.mkv", "libx264", ("flac", 96000)),
        ("a.mpg", "mpeg2video", ("mp2", 44100)),
    ],
)
def test_audio_of_any_codec_is_transcoded(tmp_path, name, codec, audio):
    run_predict(write_clip(tmp_path / name, draw_panning_frames(25), codec=codec, audio=audio))
    assert len(decode_frames(f"predictions/{name}.mp4")) == 25
    frequency, duration = measure_audio(f"predictions/{name}.mp4")
    assert frequency == pytest.approx(440, abs=3)
    assert 0.98 < duration < 1.26  # AAC pads by up to 2,048 samples


def test_hdr_output_keeps_the_colour_tags_and_colours(tmp_path):
    def set_hlg_tags(stream):
        stream.codec_context.pix_fmt = "yuv420p10le"
        stream.codec_context.colorspace = stream.codec_context.color_primaries = 9
        stream.codec_context.color_trc = 18

    clip = write_clip(tmp_path / "a.mp4", [draw_scene()] * 3, configure=set_hlg_tags)
    run_predict(clip, threshold=1)
    source, output = decode_frames(clip)[0], decode_frames("predictions/a.mp4")[0]
    assert (output.colorspace, output.color_primaries, output.color_trc) == (9, 9, 18)
    assert compute_mean_error(*(frame.to_ndarray(format="rgb24") for frame in (source, output))) < 4


@pytest.mark.parametrize(("options", "audio_stream_count"), [({}, 0), ({"sound": True}, 1)])
def test_blurred_output_has_no_location_and_audio_only_on_request(
    tmp_path, options, audio_stream_count
):
    def set_location(stream):
        stream.container.metadata["location"] = stream.metadata["location"] = "+48.8577+002.2950/"

    frames = [draw_scene()] * 3
    clip = write_clip(tmp_path / "a.mov", frames, audio=("aac", 8000), configure=set_location)
    assert b"48.8577" in clip.read_bytes()
    run_predict(clip, draw="blur", **options)
    with av.open("predictions/a.mov.mp4") as container:
        assert len(container.streams.audio) == audio_stream_count
        keys = [key for item in (container, *container.streams) for key in item.metadata]
        assert not [key for key in keys if "loc" in key]
    assert b"48.8577" not in Path("predictions/a.mov.mp4").read_bytes()
