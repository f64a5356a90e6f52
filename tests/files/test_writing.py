import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from nullsteer.errors import OutputError
from nullsteer.files import containers
from nullsteer.files.atomic import create_file_atomically
from nullsteer.files.naming import get_output_paths
from nullsteer.files.output import Destination, open_output
from nullsteer.files.pcm import PcmFormat
from nullsteer.files.recording import open_recording
from nullsteer.files.wav_recorder import open_wav_recorder

requires_posix = pytest.mark.skipif(
    os.name == "nt", reason="requires POSIX users, symlinks, errno values or unnamed files"
)
NOBODY_UID = 65_534


def open_talkers(output, recording, force=False):
    return open_output(Destination(output, force), recording, range(recording.channel_count))


def write_talkers(source, output, talkers, force=False):
    with open_recording([source]) as recording, open_talkers(output, recording, force) as writer:
        for block in np.array_split(talkers, 3):
            writer.write_block(block)
    return writer


def get_error_message(source, output, force=False):
    with (
        pytest.raises(OutputError) as raised,
        open_recording([source]) as recording,
        open_talkers(output, recording, force),
    ):
        pytest.fail("expected OutputError from open_output")
    return str(raised.value)


@contextmanager
def limit_file_size(max_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("output", "input_paths", "expected"),
    [
        ("out.FLAC", ["a.wav", "a.wav"], ["out.FLAC"] * 2),
        ("take 1.2", ["in/a.FLAC", "in/a.FLAC"], ["take 1.2/a-talker1.flac", "take 1.2/a-talker2.flac"]),
        (None, ["in/ann.mp3", "other/李.wav"], ["in/ann-talker1.wav", "other/李-talker2.wav"]),
        (None, ["-", "-"], ["-", "-"]),
        ("out", ["-", "-"], ["out/stdin-talker1.wav", "out/stdin-talker2.wav"]),
    ],
)
def test_get_output_paths_follows_output_and_inputs(output, input_paths, expected):
    assert get_output_paths(output and Path(output), [*map(Path, input_paths)]) == [*map(Path, expected)]


def test_open_output_shortens_maximum_length_name(wav_path, audio, tmp_path):
    paths = write_talkers(wav_path.rename(tmp_path / f"{'話' * 83}.wav"), tmp_path / "new" / "directory", audio).paths
    assert sorted(paths[0].parent.iterdir()) == paths
    assert_array_equal(np.stack([soundfile.read(path)[0] for path in paths], axis=1), audio)
    assert paths[0].stat().st_mode == next(tmp_path.glob("*.wav")).stat().st_mode


@pytest.mark.parametrize(
    ("subtype", "name", "expected_subtype"),
    [
        ("PCM_16", "out.WAV", "PCM_16"),
        ("PCM_24", "out.aif", "PCM_24"),
        ("PCM_U8", "out.flac", "PCM_S8"),
        ("FLOAT", "out.wav", "FLOAT"),
        ("FLOAT", "out.flac", "PCM_24"),
        ("ULAW", "out.wav", "PCM_24"),
    ],
)
def test_open_output_preserves_supported_subtype(wav_path, audio, read_recording, subtype, name, expected_subtype):
    soundfile.write(wav_path, audio, 16_000, subtype)
    samples, _ = read_recording(wav_path)
    output = write_talkers(wav_path, wav_path.with_name(name), samples)
    written, recording = read_recording(*output.paths)
    assert_array_equal(written, samples)
    assert (recording.subtype, output.warnings) == (expected_subtype, [])


@pytest.mark.parametrize("name", ["out.mp3", "out.ogg", "out.opus"])
def test_open_output_preserves_length_in_lossy_formats(wav_path, audio, read_recording, name):
    assert read_recording(*write_talkers(wav_path, wav_path.with_name(name), audio).paths)[0].shape == audio.shape


def test_open_output_attenuates_all_files_to_avoid_clipping(wav_path, audio):
    audio[-1, 1] = -1.96
    output = write_talkers(wav_path, None, audio)
    assert_allclose(np.stack([soundfile.read(path)[0] for path in output.paths], axis=1), audio / 2, atol=2**-15)
    assert "6.0 dB" in output.warnings[0]


def test_open_output_does_not_attenuate_float_samples(wav_path, audio):
    soundfile.write(wav_path, audio, 16_000, "FLOAT")
    assert_array_equal(
        soundfile.read(*write_talkers(wav_path, wav_path.with_name("out.wav"), audio * 8).paths)[0], audio * 8
    )


def test_open_output_uses_rf64_only_above_size_limit(wav_path, audio, monkeypatch):
    assert soundfile.info(*write_talkers(wav_path, wav_path.with_name("short.wav"), audio).paths).format == "WAV"
    monkeypatch.setattr(containers, "MAX_32_BIT_FILE_BYTES", 100_000)
    assert soundfile.info(*write_talkers(wav_path, wav_path.with_name("long.wav"), audio).paths).format == "RF64"
    assert "4 GB" in get_error_message(wav_path, wav_path.with_name("long.aiff"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.m4a", "cannot be written"),
        ("out.opus", "at 44100 Hz"),
        ("out.mp3", "3 channel"),
        ("talk.wav/out.wav", "not a directory"),
        pytest.param("x" * 300 + ".wav", "shorter name", marks=requires_posix),
    ],
)
def test_open_output_rejects_invalid_destination_before_writing(wav_path, name, message):
    soundfile.write(wav_path, np.zeros((10, 3)), 44_100)
    assert message in get_error_message(wav_path, wav_path.parent / name)


def test_open_output_overwrites_only_with_force(wav_path, audio):
    existing = wav_path.with_name("talk-talker2.wav")
    existing.write_text("precious")
    assert "--force" in get_error_message(wav_path, None)
    assert existing.read_text() == "precious"
    write_talkers(wav_path, None, audio, force=True)
    assert_array_equal(soundfile.read(existing)[0], audio[:, 1])


@pytest.mark.parametrize("link", [pytest.param(Path.symlink_to, marks=requires_posix), Path.hardlink_to])
def test_open_output_never_overwrites_input(wav_path, link):
    link(alias := wav_path.with_name("alias.wav"), wav_path)
    assert "is an input" in get_error_message(wav_path, wav_path, force=True)
    assert "is an input" in get_error_message(wav_path, alias, force=True)


@contextmanager
def drop_privileges():
    """Change the effective user if it is root, which bypasses file modes."""
    user = os.geteuid()
    os.seteuid(user or NOBODY_UID)
    try:
        yield
    finally:
        os.seteuid(user)


@requires_posix
def test_open_output_rejects_read_only_directory(wav_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # its parent directories have mode 0700
    tmp_path.chmod(0o755)
    Path("locked").mkdir(mode=0o555)
    raises_error = pytest.raises(OutputError, match="directory that you can write to")
    with open_recording([wav_path]) as source, drop_privileges(), raises_error, open_talkers(Path("locked"), source):
        pass


@requires_posix
def test_open_output_leaves_no_file_when_interrupted(wav_path, audio, tmp_path):
    with pytest.raises(KeyboardInterrupt), open_recording([wav_path]) as source, open_talkers(None, source) as output:
        output.write_block(audio)
        assert [*tmp_path.iterdir()] == [wav_path]
        raise KeyboardInterrupt
    assert [*tmp_path.iterdir()] == [wav_path]


def test_open_output_leaves_no_file_when_disk_fills_while_spooling(wav_path, audio, tmp_path):
    with pytest.raises(OutputError, match="Cannot write"), limit_file_size(5000):
        write_talkers(wav_path, None, audio)
    assert [*tmp_path.iterdir()] == [wav_path]


@pytest.mark.parametrize("name", ["out.wav", "out.flac", "out.ogg", "out.mp3"])
def test_open_output_leaves_no_file_when_disk_fills_while_encoding(wav_path, audio, tmp_path, name):
    with open_recording([wav_path]) as recording:
        context = open_talkers(tmp_path / name, recording)
        context.__enter__().write_block(audio)
        with pytest.raises(OutputError, match="too large"), limit_file_size(5000):
            context.__exit__(None, None, None)
    assert [*tmp_path.iterdir()] == [wav_path]


def test_create_file_atomically_keeps_concurrently_created_file(tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(OutputError, match="exists"), create_file_atomically(path, False) as temporary_path:
        temporary_path.write_text("ours")
        path.write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_wav_recorder_stays_valid_after_each_write_and_full_disk(tmp_path, audio, read_recording):
    path = tmp_path / "live.wav"
    with open_wav_recorder(path, PcmFormat(16_000, 2, "s24le"), False) as recorder:
        for end in (500, 1000):
            recorder.write_block(audio[end - 500 : end])
            assert_array_equal(soundfile.read(path)[0], audio[:end])
        with pytest.raises(OutputError), limit_file_size(path.stat().st_size + 603):
            recorder.write_block(audio[1000:])
    assert_array_equal(read_recording(path)[0], audio[:1100])
