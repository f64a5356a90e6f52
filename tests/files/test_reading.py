import io
import os
import struct
import sys
from mmap import mmap

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from nullsteer.errors import InputError, MissingDependencyError
from nullsteer.files import wav
from nullsteer.files.pcm import ENCODINGS, PADDED_24, PcmFormat, decode_pcm, encode_pcm
from nullsteer.files.recording import open_recording

DATA_SIZE = slice(40, 44)
TAGS = b"LIST\x0c\0\0\0INFOISFT\0\0\0\0"
TONES = (0.3 * np.sin(2 * np.pi * np.arange(96_000)[:, None] * [440, 1000] / 48_000)).astype(np.float32)


@pytest.mark.parametrize("encoding", [name for name in ENCODINGS if name != PADDED_24])
def test_encode_pcm_and_decode_pcm_match_libsndfile(encoding):
    samples = np.array([[-1, 0.5], [0, -0.25], [3 / 128, 127 / 128]], np.float32)
    data = encode_pcm(np.asfortranarray(samples), encoding)
    layout = {"format": "RAW", "subtype": ENCODINGS[encoding].subtype, "samplerate": 8000, "channels": 2}
    assert_array_equal(soundfile.read(io.BytesIO(data), **layout)[0], samples)
    assert_array_equal(decode_pcm(data, encoding, 2), samples)


@pytest.mark.parametrize(
    ("format", "subtype", "endian"),
    [
        *[("WAV", encoding.subtype, "FILE") for encoding in ENCODINGS.values()],
        ("WAV", "ULAW", "FILE"),
        ("WAV", "PCM_24", "BIG"),
        *[(format, "PCM_24", "FILE") for format in ("WAVEX", "RF64", "W64", "AIFF", "FLAC", "CAF")],
    ],
)
def test_read_blocks_decodes_lossless_formats(tmp_path, audio, read_recording, format, subtype, endian):
    path = tmp_path / "интервью 1.WAV"
    soundfile.write(path, audio, 16_000, subtype, endian, format)
    samples, recording = read_recording(path)
    assert_array_equal(samples, soundfile.read(path, dtype="float32")[0])
    assert (recording.rate, recording.frame_count, recording.subtype, recording.warnings) == (
        16_000,
        len(audio),
        subtype,
        [],
    )


@pytest.mark.parametrize(("format", "subtype"), [("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_read_blocks_decodes_lossy_formats_without_discontinuities(tmp_path, read_recording, format, subtype):
    soundfile.write(tmp_path / "tones", TONES, 48_000, subtype, format=format)
    assert_allclose(read_recording(tmp_path / "tones")[0][2000:-2000], TONES[2000:-2000], atol=0.05)


def encode_with_ffmpeg(path, codec, samples):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=48_000, layout="stereo")
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout="stereo")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize("name", ["memo 10:30.m4a", "clip.MP4"])
def test_read_blocks_decodes_aac_in_mp4(tmp_path, read_recording, name):
    encode_with_ffmpeg(tmp_path / name, "aac", TONES)
    samples, recording = read_recording(tmp_path / name)
    assert recording.rate == 48_000
    assert np.std(samples[: len(TONES)] - TONES) < 0.02


def test_read_blocks_reads_all_of_mp3_without_xing_header(tmp_path, read_recording):
    path = tmp_path / "variable.mp3"
    noise = np.random.default_rng(0).normal(0, 0.1, TONES.shape)
    samples = np.concatenate([noise[:4800], *[TONES] * 5])
    soundfile.write(path, samples, 48_000, bitrate_mode="VARIABLE", compression_level=0)
    data = path.read_bytes()
    path.write_bytes(data[data.index(b"\xff\xfb", data.index(b"Xing")) :])
    assert len(read_recording(path)[0]) >= len(samples)


@pytest.mark.parametrize("trailer", [b"", TAGS])
@pytest.mark.parametrize("size", [0, 4000, 0x7FFFF000, 0xFFFFFFFF])
def test_read_blocks_reads_all_of_unfinalized_wav(wav_path, audio, read_recording, size, trailer):
    data = bytearray(wav_path.read_bytes())
    data[4:8], data[DATA_SIZE] = struct.pack("<I", min(size + 36, 0xFFFFFFFF)), struct.pack("<I", size)
    wav_path.write_bytes(data + trailer)
    assert_array_equal(read_recording(wav_path)[0], audio)


@pytest.mark.parametrize("trailer", [TAGS, b"abcd\4\0\0\0wxyz", b"ID3\3\0" + bytes(99), b"TAG" + bytes(125)])
def test_read_blocks_excludes_trailing_metadata(wav_path, audio, read_recording, trailer):
    data = wav_path.read_bytes() + trailer
    wav_path.write_bytes(b"RIFF" + struct.pack("<I", len(data) - 8) + data[8:])
    samples, recording = read_recording(wav_path)
    assert_array_equal(samples, audio)
    assert recording.warnings == []


@pytest.mark.parametrize("declared_size", [0, 4000, 2**32 + 4000])
def test_open_recording_counts_frames_of_wav_over_4_gb(tmp_path, declared_size):
    path, header = tmp_path / "sparse.wav", wav.build_file_header(PcmFormat(48_000, 2), declared_size)
    with path.open("wb") as file:
        file.write(header)
        file.seek(len(header) + 2**32 + 4000)
        file.write(TAGS)
    with open_recording([path]) as recording:
        assert recording.frame_count == 2**30 + 1000
    if declared_size > 2**32:
        assert soundfile.info(path).frames == recording.frame_count


@pytest.mark.parametrize(("name", "min_frame_count"), [("cut.wav", 23_990), ("cut.flac", 20_480)])
def test_read_blocks_reads_truncated_file_and_warns(tmp_path, audio, read_recording, name, min_frame_count):
    path = tmp_path / name
    soundfile.write(path, audio, 16_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 + 1])
    samples, recording = read_recording(path)
    assert len(samples) >= min_frame_count - 1
    assert_array_equal(samples, audio[: len(samples)])
    assert "cut short" in recording.warnings[0]


def test_open_recording_selects_and_orders_channels(wav_path, audio, read_recording):
    assert_array_equal(read_recording(wav_path, channels=[2, 1])[0], audio[:, ::-1])


@pytest.mark.parametrize(
    ("create_input", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.mkdir(), "is a directory"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("Dear diary\n" * 50), "not audio"),
        (lambda path: path.write_bytes(b"RIFF\0\0\0\0WAVEfmt \xff\xff\xff\xff"), "not audio"),
        pytest.param(lambda path: path.symlink_to(path), "Cannot read", marks=pytest.mark.skipif("os.name == 'nt'")),
    ],
)
def test_open_recording_names_cause_of_invalid_input(tmp_path, read_recording, create_input, message):
    create_input(tmp_path / "bad.wav")
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "bad.wav")


def test_open_recording_names_missing_video_extra(tmp_path, read_recording, monkeypatch):
    encode_with_ffmpeg(tmp_path / "memo.m4a", "aac", TONES[:4800])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(MissingDependencyError, match=r"\[video\]"):
        read_recording(tmp_path / "memo.m4a")


def test_open_source_finds_the_audio_although_mmap_rewinds_the_file(wav_path, audio, read_recording, monkeypatch):
    """As it does on Windows."""

    def rewind_and_map(descriptor, *arguments, **options):
        os.lseek(descriptor, 0, os.SEEK_SET)
        return mmap(descriptor, *arguments, **options)

    monkeypatch.setattr("nullsteer.files.decoders.mmap", rewind_and_map)
    assert_array_equal(read_recording(wav_path)[0], audio)
