"""Decoding of concatenated, corrupt, truncated and video files, with no loss of samples or timing."""

import io
import struct
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from nullsteer.errors import InputError, OutputError
from nullsteer.files import wav
from nullsteer.files.containers import choose_container, write_audio_file
from nullsteer.files.pcm import PcmFormat

RATE = 48_000
TIME = np.arange(8 * RATE)[:, None] / RATE
SWEEPS = (0.3 * np.sin(2 * np.pi * TIME * ([300, 900] + 60 * TIME))).astype(np.float32)  # aperiodic, so shifts show
CODECS = {
    "flac": {"format": "FLAC"},
    "vorbis": {"format": "OGG", "subtype": "VORBIS", "compression_level": 0},
    "opus": {"format": "OGG", "subtype": "OPUS"},
    "mp3": {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.5},
    "variable mp3": {"format": "MP3", "bitrate_mode": "VARIABLE", "compression_level": 0.3},
}


def encode_audio(samples, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, **options)
    return file.getvalue()


@pytest.fixture
def read_bytes(tmp_path, read_recording):
    def read_bytes(data, name="input"):
        (tmp_path / name).write_bytes(data)
        return read_recording(tmp_path / name)

    return read_bytes


@pytest.fixture
def without_ffmpeg(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)


@pytest.mark.parametrize("codec", [*CODECS][1:])
def test_read_blocks_reads_all_concatenated_streams(read_bytes, without_ffmpeg, codec):
    parts = [encode_audio(part, **CODECS[codec]) for part in np.split(SWEEPS[:150_000], [50_000, 90_001])]
    tags = b"TAG" + bytes(125) + b"ID3\3\0\0\0\0\0\x10" + b"\xff\xfb\x90\0" * 4 if "mp3" in codec else b""
    samples, recording = read_bytes(tags.join(parts))
    assert_array_equal(samples, np.concatenate([soundfile.read(io.BytesIO(p), dtype="float32")[0] for p in parts]))
    assert recording.warnings == []


def test_open_recording_rejects_concatenated_streams_of_different_rates(read_bytes):
    with pytest.raises(InputError, match="changes its rate"):
        read_bytes(b"".join(encode_audio(SWEEPS[:9000], rate, format="OGG") for rate in (RATE, 44_100)))


@pytest.mark.parametrize("make_bytes", [bytes, np.random.default_rng(0).bytes])
@pytest.mark.parametrize("codec", CODECS)
def test_read_blocks_replaces_corrupt_data_with_silence_of_equal_length(read_bytes, without_ffmpeg, codec, make_bytes):
    data = bytearray(encode_audio(SWEEPS, **CODECS[codec]))
    intact, _ = read_bytes(data)
    data[len(data) // 2 : len(data) // 2 + 2000] = make_bytes(2000)
    samples, recording = read_bytes(data)
    ((start, end),) = recording.missing_intervals
    assert len(samples) == len(SWEEPS) and 2.5 < start < end < 5.5
    assert f"from 0:{start:04.1f} to 0:{end:04.1f}: filled with silence" in recording.warnings[0]
    error_times = TIME[np.abs(samples - intact).max(axis=1) > 0.02]
    assert start - 0.001 <= error_times.min() and error_times.max() < end + 0.2
    assert not samples[round(start * RATE) : round(end * RATE)].any()


@pytest.mark.parametrize("codec", CODECS)
def test_read_blocks_warns_of_truncated_compressed_file(read_bytes, codec):
    data = encode_audio(SWEEPS, **CODECS[codec])
    samples, recording = read_bytes(data[: len(data) * 3 // 4])
    assert len(samples) > len(SWEEPS) // 2 and np.std(samples - SWEEPS[: len(samples)]) < 0.02
    assert "cut short" in recording.warnings[0]


@pytest.mark.parametrize("declared_count", [0, 1000])
@pytest.mark.parametrize(
    "options",
    [{"format": name} for name in ("AIFF", "FLAC", "AU", "W64", "CAF")]
    + [{"format": "WAV", "endian": "BIG"}, {"format": "WAV", "subtype": "ULAW"}],
    ids=str,
)
def test_read_blocks_ignores_understated_header_length(read_bytes, audio, options, declared_count):
    data, short = encode_audio(audio, **options), encode_audio(audio[: declared_count or 1], **options)
    header = {"FLAC": 26, "AU": 24, "AIFF": 54, "W64": 104, "CAF": 4096}.get(options["format"]) or data.index(
        b"data"
    ) + 8
    assert_array_equal(
        read_bytes(short[:header] + data[header:])[0], soundfile.read(io.BytesIO(data), dtype="float32")[0]
    )


@pytest.mark.parametrize(
    "pack_samples", [lambda n: n, lambda n: n & 0xFFFFFF, lambda n: n << 8], ids=["ALSA", "padded", "high"]
)
def test_read_blocks_decodes_24_bit_samples_in_four_bytes(read_bytes, pack_samples):
    integers = np.random.default_rng(0).integers(-(2**23), 2**23, (1000, 2), np.int32)
    header = bytearray(wav.build_stream_header(PcmFormat(RATE, 2, "s32le")))
    header[34:36] = struct.pack("<H", 24)
    assert_array_equal(read_bytes(header + pack_samples(integers).tobytes())[0], integers / 2**23)


@pytest.mark.parametrize("channels", [3, 4, 5])
@pytest.mark.parametrize("name", ["out.ogg", "out.opus"])
def test_write_audio_file_uses_ogg_channel_order(tmp_path, read_recording, name, channels):
    tones = (0.3 * np.sin(2 * np.pi * TIME[:RATE] * 200 * np.arange(1, channels + 1))).astype(np.float32)
    write_audio_file(
        path := tmp_path / name, choose_container(path, "PCM_16", RATE, channels, 0), RATE, channels, [tones]
    )
    with av.open(path) as container:
        ffmpeg_samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)]).T
    for samples in ffmpeg_samples, read_recording(path)[0]:
        assert np.abs(np.fft.rfft(samples, RATE, axis=0)).argmax(axis=0).tolist() == [
            *range(200, 200 * channels + 1, 200)
        ]


def test_choose_container_rejects_ogg_with_lfe_channel(tmp_path):
    with pytest.raises(OutputError, match="bass"):
        choose_container(tmp_path / "out.opus", "PCM_16", RATE, 6, 0)


def write_video(path, tracks, codec="pcm_s16le", default=0):
    """Write 1 s of video with audio `tracks`, each a list of (start seconds, samples)."""
    with av.open(path, "w") as container:
        video_stream = container.add_stream("mpeg2video", rate=25, width=32, height=32)
        layouts = ["mono" if track[0][1].shape[1] == 1 else "stereo" for track in tracks]
        streams = [container.add_stream(codec, rate=RATE, layout=layout) for layout in layouts]
        streams[default].disposition = av.stream.Disposition.default
        for number in range(25):
            frame = av.VideoFrame(32, 32, "yuv420p")
            frame.pts = number
            container.mux(video_stream.encode(frame))
        container.mux(video_stream.encode(None))
        for stream, layout, track in zip(streams, layouts, tracks, strict=True):
            for seconds, samples in track:
                frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1).copy(), format="flt", layout=layout)
                frame.sample_rate, frame.pts, frame.time_base = RATE, round(seconds * RATE), Fraction(1, RATE)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return path


def test_open_with_ffmpeg_aligns_audio_to_video_across_gaps(tmp_path, read_recording):
    expected = SWEEPS[: 2 * RATE].copy()
    expected[: RATE // 4] = expected[RATE : RATE * 3 // 2] = 0
    path = write_video(tmp_path / "a.mkv", [[(0.25, expected[RATE // 4 : RATE]), (1.5, expected[RATE * 3 // 2 :])]])
    samples, recording = read_recording(path)
    assert np.abs(samples - expected).max() < 1e-4
    assert recording.missing_intervals == [(1, 1.5)]


@pytest.mark.parametrize("name", ["a.mts", "a.mp4"])
def test_open_with_ffmpeg_pads_aac_that_starts_after_video(tmp_path, read_recording, name):
    samples, _ = read_recording(write_video(tmp_path / name, [[(0.5, SWEEPS[:RATE])]], "aac"))
    assert np.std(samples[RATE // 2 :][:RATE] - SWEEPS[:RATE]) < 0.02


def test_open_with_ffmpeg_reads_all_mono_tracks(tmp_path, read_recording):
    samples, _ = read_recording(write_video(tmp_path / "a.mov", [[(0, SWEEPS[:RATE, [k]])] for k in range(2)]))
    assert np.abs(samples - SWEEPS[:RATE]).max() < 1e-4


def test_open_with_ffmpeg_reads_default_track_unless_all_tracks_is_set(tmp_path, read_recording):
    path = write_video(tmp_path / "a.mkv", [[(0, part)] for part in np.split(SWEEPS[:RATE], 2)], default=1)
    samples, recording = read_recording(path)
    assert np.abs(samples - SWEEPS[RATE // 2 : RATE]).max() < 1e-4
    assert "2 sound tracks" in recording.warnings[0]
    assert np.abs(read_recording(path, channels=[1, 2], all_tracks=True)[0] - SWEEPS[: RATE // 2]).max() < 1e-4


def encode_aac(path, get_error_seconds=lambda index: 0, lost_packets=()):
    frame = av.AudioFrame.from_ndarray(SWEEPS.reshape(1, -1), format="flt", layout="stereo")
    frame.sample_rate, frame.pts = RATE, 0
    with av.open(path, "w") as container:
        stream, previous = container.add_stream("aac", RATE, options={"aac_coder": "fast"}), -np.inf
        for index, packet in enumerate(stream.encode(frame) + stream.encode(None)):
            error = round(get_error_seconds(index) * RATE) * (index > 2)
            packet.pts = packet.dts = previous = max(packet.dts + error, previous + 1)
            if index not in lost_packets:
                container.mux(packet)
    return path


JITTER = np.random.default_rng(0).uniform(-1, 1, 400)
TIMESTAMP_ERRORS = {
    "uniform 20 ms": lambda index: 0.02 * JITTER[index],
    "uniform 80 ms": lambda index: 0.08 * JITTER[index],
    "late only": lambda index: 0.04 * abs(JITTER[index]),
    "slow": lambda index: 0.04 * np.sin(index / 40),
    "bursts": lambda index: 0.015 * (-index % 5),
}


@pytest.mark.parametrize("kind", TIMESTAMP_ERRORS)
def test_open_with_ffmpeg_ignores_timestamp_jitter(tmp_path, read_recording, kind):
    samples, recording = read_recording(encode_aac(tmp_path / "a.mp4", TIMESTAMP_ERRORS[kind]))
    assert recording.warnings == [] and abs(len(samples) - len(SWEEPS)) <= 1024
    assert np.std(samples[: 7 * RATE] - SWEEPS[: 7 * RATE]) < 0.02


@pytest.mark.parametrize("lost_packets", [[100], [100, 110, 111], [370]], ids=str)
def test_open_with_ffmpeg_replaces_lost_packets_with_silence(tmp_path, read_recording, lost_packets):
    samples, recording = read_recording(encode_aac(tmp_path / "a.mts", lost_packets=lost_packets))
    assert sum(end - start for start, end in recording.missing_intervals) == pytest.approx(
        len(lost_packets) * 1024 / RATE
    )
    assert recording.missing_intervals[0][0] == pytest.approx((lost_packets[0] - 1) * 1024 / RATE)
    assert len(samples) == len(SWEEPS) and np.median(np.abs(samples - SWEEPS)[-3000:]) < 0.02


def test_open_with_ffmpeg_finds_gap_amid_timestamp_jitter(tmp_path, read_recording):
    path = encode_aac(tmp_path / "a.mp4", TIMESTAMP_ERRORS["uniform 20 ms"], range(150, 175))
    ((start, end),) = read_recording(path)[1].missing_intervals
    assert (start, end) == pytest.approx((149 * 1024 / RATE, 174 * 1024 / RATE), abs=0.005)


@pytest.mark.parametrize("name", ["a.mkv", "a.mts", "a.aac", "a.flv", "a.m4a"])
def test_open_with_ffmpeg_removes_aac_priming_without_video(tmp_path, read_recording, name):
    assert np.std(read_recording(encode_aac(tmp_path / name))[0][: 7 * RATE] - SWEEPS[: 7 * RATE]) < 0.02


@pytest.mark.parametrize("name", ["a.mkv", "a.mts", "a.mp4", "a.avi"])
@pytest.mark.parametrize("codec", ["aac", "ac3", "mp3"])
def test_open_with_ffmpeg_starts_at_first_video_frame(tmp_path, read_recording, name, codec):
    samples, recording = read_recording(write_video(tmp_path / name, [[(0, SWEEPS[:RATE])]], codec))
    assert np.std(samples[:RATE] - SWEEPS[:RATE]) < 0.02 and recording.warnings == []


def test_open_with_ffmpeg_keeps_audio_long_before_video_and_warns(tmp_path, read_recording):
    samples, recording = read_recording(write_video(tmp_path / "a.mts", [[(-0.5, SWEEPS[:RATE])]], "aac"))
    assert len(samples) >= RATE and "0.521 s before its first video frame" in recording.warnings[0]
