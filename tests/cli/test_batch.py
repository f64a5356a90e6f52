import hashlib
import multiprocessing
import os
import shutil
import signal
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scenes import load_double_talk

import nullsteer
from nullsteer.config.loading import load_settings
from nullsteer.files.output import Destination
from nullsteer.jobs.batch import run_batch
from nullsteer.jobs.discovery import BatchEntry, find_batch_entries
from nullsteer.jobs.job import Job

RATE = 16_000
STORED_DIGEST = "f219dd455a4ae5a980aadc7a0c033798a447440231c7347e247ac87cbd5b20a3"
STORED_MANIFESTS = {
    "0.1.0": f"16428 {STORED_DIGEST}\n",
    "0.2.0": f'{{"fingerprints": ["{STORED_DIGEST}"], "outputs": ["a-talker1.wav", "a-talker2.wav"]}}\n',
}


@pytest.fixture
def run_batch_command(spawn_command):
    def run_batch_command(arguments):
        process = spawn_command(f"batch {arguments}", text=True)
        return process.communicate()[1], process.returncode

    return run_batch_command


def test_find_batch_entries_assigns_distinct_output_directories():
    for name in ["in/a.wav", "in/a.mp3", "in/b/a.wav", "in/._a.wav", "in/a-talker1.wav", "in/notes.txt", "more/a.WAV"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    entries, ignored_paths = find_batch_entries([Path("in"), Path("more/a.WAV"), Path("in/b/../a.wav")], Path("out"))
    assert [str(entry.output_directory) for entry in entries] == [
        "out/in/a-mp3",
        "out/in/a-wav",
        "out/in/b/a-wav",
        "out/more/a-WAV",
    ]
    assert ignored_paths == [Path("in/notes.txt")]


def test_find_batch_entries_follows_symlinks_once_and_excludes_output():
    for name in ["in/clip.MTS", "in/out/old.wav", "far/a.wav"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("in/link").symlink_to("../far")
    Path("far/back").symlink_to("../in")
    entries, _ = find_batch_entries([Path("in")], Path("in/out"))
    assert [str(entry.output_directory) for entry in entries] == ["in/out/clip-MTS", "in/out/link/a-wav"]


def test_batch_continues_after_invalid_file_and_resumes(run_batch_command, conversation_audio):
    Path("bad.wav").write_text("not audio")
    soundfile.write("other.flac", conversation_audio[:, ::-1], RATE)
    log, code = run_batch_command(". -o out --jobs 2")
    assert (code, "failed bad.wav" in log, "2 separated" in log) == (1, True, True)
    for name, mixture in [
        ("talk-wav/talk-talker1.wav", conversation_audio),
        ("other-flac/other-talker1.flac", conversation_audio[:, ::-1]),
    ]:
        np.testing.assert_allclose(soundfile.read(f"out/{name}")[0], nullsteer.separate(mixture, RATE)[:, 0], atol=1e-4)

    Path("bad.wav").unlink()
    log, code = run_batch_command(". -o out")
    assert (code, "2 skipped" in log) == (0, True)


def test_batch_reports_different_recording_with_same_name(run_batch_command, conversation_audio):
    run_batch_command("talk.wav -o out")
    result = Path("out/talk-wav/talk-talker1.wav")
    first = result.read_bytes()
    soundfile.write("talk.wav", conversation_audio[::-1], RATE)
    log, code = run_batch_command("talk.wav -o out")
    assert (code, "--force" in log, result.read_bytes() == first) == (1, True, True)
    assert run_batch_command("talk.wav -o out --force")[1] == 0
    assert result.read_bytes() != first


@pytest.mark.parametrize("deleted", [[".source"], ["talk-talker2.wav"], [".source", "talk-talker1.wav"]], ids=str)
def test_batch_restores_deleted_files_and_replaces_none(run_command, conversation_audio, deleted):
    run_command("batch talk.wav -o out")
    directory = Path("out/talk-wav")
    expected = {path: path.read_bytes() for path in directory.iterdir()}
    for name in deleted:
        (directory / name).unlink()
    inodes = {path: path.stat().st_ino for path in directory.glob("*.wav")}
    assert run_command("batch talk.wav -o out").returncode == 0
    assert {path: path.read_bytes() for path in directory.iterdir()} == expected
    assert {path: path.stat().st_ino for path in inodes} == inodes
    assert "1 skipped" in run_command("batch talk.wav -o out").stderr


@pytest.mark.parametrize(
    ("has_manifest", "code", "message"), [(True, 0, "was kept"), (False, 1, "only this recording")]
)
def test_batch_never_replaces_an_edited_output(run_command, conversation_audio, files, has_manifest, code, message):
    run_command("batch talk.wav -o out")
    all_files, edited = files(), Path("out/talk-wav/talk-talker1.wav")
    soundfile.write(edited, conversation_audio[:, 0], RATE)
    expected = edited.read_bytes()
    Path("out/talk-wav/talk-talker2.wav").unlink()
    if not has_manifest:
        Path("out/talk-wav/.source").unlink()
    result = run_command("batch talk.wav -o out")
    assert (result.returncode, message in result.stderr, edited.read_bytes() == expected) == (code, True, True)
    assert files() == (all_files if has_manifest else [str(edited), "talk.wav"])


def test_batch_rejects_directory_without_recordings(run_command):
    result = run_command("batch . -o out")
    assert (result.returncode, "no recordings" in result.stderr) == (3, True)


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_batch_terminates_workers_on_signal(spawn_command, conversation_audio, files, send, number):
    soundfile.write("long.wav", np.tile(conversation_audio, (200, 1)), RATE)
    process = spawn_command("batch long.wav talk.wav -o out --jobs 2", text=True)
    assert any("separated talk.wav" in line for line in process.stderr)
    send(process.pid, number)
    assert all(line.startswith("    ") for line in process.stderr)  # the verdict of talk.wav
    assert process.wait() == 128 + number
    assert not [name for name in files() if name.startswith("out/long")]


def test_batch_workers_exit_when_parent_is_killed(spawn_command, conversation_audio, files):
    soundfile.write("long.wav", np.tile(conversation_audio, (200, 1)), RATE)
    process = spawn_command("batch long.wav talk.wav -o out --jobs 2", text=True)
    assert any("separated talk.wav" in line for line in process.stderr)
    process.kill()
    assert "Traceback" not in process.stderr.read()  # returns once every worker has closed the stream
    assert not [name for name in files() if name.startswith("out/long")]


def test_run_batch_fails_only_entry_of_killed_worker(conversation_audio):
    def generate_entries():
        yield BatchEntry(Path("talk.wav"), (Path("talk.wav"),), Path("a"))
        (worker,) = multiprocessing.active_children()
        worker.kill()
        yield BatchEntry(Path("talk.wav"), (Path("talk.wav"),), Path("b"))

    killed, separated = run_batch(
        generate_entries(), Job([], Destination(None), load_settings("offline")), worker_count=1
    )
    assert "killed" in killed.messages[0] and separated.status == "separated"


def overwrite_second(path, replacement):
    """Replace one second beyond the first MiB, and preserve the size and the modification time."""
    samples, rate = soundfile.read(path)
    samples[17 * RATE : 18 * RATE] = replacement
    before = Path(path).stat()
    soundfile.write(path, samples, rate)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def long_talk():
    mixture = np.tile(load_double_talk()[0][: 10 * RATE], (2, 1))
    soundfile.write("long.wav", mixture, RATE)
    return mixture


def test_batch_detects_edit_beyond_first_mebibyte(run_command, long_talk):
    run_command("batch long.wav -o out")
    overwrite_second("long.wav", 0)
    result = run_command("batch long.wav -o out")
    assert (result.returncode, "was changed" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    "replacement", [None, 0, 0.3 * np.sin(np.arange(RATE)[:, None])], ids=["kept", "erased", "bleeped"]
)
def test_batch_migrates_0_1_0_manifest_only_if_outputs_match_input(run_command, long_talk, replacement):
    run_command("separate long.wav -o out/long-wav")
    data, manifest_path = Path("long.wav").read_bytes(), Path("out/long-wav/.source")
    manifest_path.write_text(old := f"{len(data)} {hashlib.sha256(data[: 2**20]).hexdigest()}\n")
    if replacement is not None:
        overwrite_second("long.wav", replacement)
    for _ in range(2):
        result = run_command("batch long.wav -o out")
        assert (result.returncode, "1 skipped" in result.stderr) == ((0, True) if replacement is None else (1, False))
    assert (manifest_path.read_text() == old) == (replacement is not None)


@pytest.mark.parametrize("version", STORED_MANIFESTS)
def test_batch_skips_directory_completed_by_earlier_release(run_command, version):
    with wave.open("a.wav", "wb") as file:
        file.setparams((2, 2, RATE, 0, "NONE", ""))
        file.writeframes(bytes(range(256)) * 64)
    (directory := Path("out/a-wav")).mkdir(parents=True)
    for number, channel in enumerate(soundfile.read("a.wav")[0].T, 1):
        soundfile.write(directory / f"a-talker{number}.wav", channel, RATE)
    (directory / ".source").write_text(STORED_MANIFESTS[version])
    result = run_command("batch a.wav -o out")
    assert (result.returncode, "1 skipped" in result.stderr) == (0, True)
    assert (directory / ".source").read_text() == STORED_MANIFESTS["0.2.0"]


def test_batch_with_force_removes_stale_outputs(run_command, conversation_audio, files):
    soundfile.write("talk.wav", np.column_stack([conversation_audio, conversation_audio[::-1, 0]]), RATE)
    run_command("batch talk.wav -o out")
    assert "1 skipped" in run_command("batch talk.wav -o out --talkers auto").stderr
    assert run_command("batch talk.wav -o out --channels 1,2 --force").returncode == 0
    assert files() == [
        *(f"out/talk-wav/{name}" for name in (".source", "talk-talker1.wav", "talk-talker2.wav")),
        "talk.wav",
    ]


def test_batch_with_takes_groups_files_by_directory(run_command, conversation_audio):
    Path("in/day").mkdir(parents=True)
    soundfile.write("in/day/Tr2.WAV", conversation_audio[:, 0], RATE)
    soundfile.write("in/day/Tr10.WAV", conversation_audio[:, 1], RATE)
    for input_directory in "in", "in/day":
        assert run_command(f"batch {input_directory} -o out --takes --keep-names").returncode == 0
    talkers = np.column_stack([soundfile.read(f"out/day/{name}.WAV")[0] for name in ("Tr2", "Tr10")])
    np.testing.assert_allclose(talkers, nullsteer.separate(conversation_audio, RATE), atol=1e-4)
    assert [path.name for path in Path("out").iterdir()] == ["day"]


def test_batch_mirrors_directory_permissions(run_command, conversation_audio):
    for name, mode in [("in", 0o755), ("in/open", 0o755), ("in/shut", 0o700), ("in/shut/sub", 0o755)]:
        Path(name).mkdir()
        Path(name).chmod(mode)
    for name in "in/open/a.wav", "in/open/b.wav", "in/shut/sub/c.wav":
        shutil.copy("talk.wav", name)
    Path("in/open/a.wav").chmod(0o600)
    assert run_command("batch in -o out --jobs 1").returncode == 0
    is_shared = {str(path): bool(path.stat().st_mode & 0o077) for path in [Path("out"), *Path("out").rglob("*")]}
    assert all(is_shared[name] for name in ("out", "out/open", "out/open/b-wav", "out/open/b-wav/b-talker1.wav"))
    assert not any(is_shared[name] for name in is_shared if "a-wav" in name)
    assert not any(is_shared[name] for name in ("out/shut", "out/shut/sub", "out/shut/sub/c-wav"))
