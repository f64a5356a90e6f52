"""The hidden manifest that records which recording a batch output directory was completed from."""

import hashlib
import json
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from nullsteer.config.limits import MAX_CHANNELS
from nullsteer.config.settings import Settings
from nullsteer.errors import InputError
from nullsteer.files.atomic import create_file_atomically, translate_write_errors
from nullsteer.files.naming import get_output_paths
from nullsteer.files.recording import Recording, open_recording
from nullsteer.files.source import translate_read_errors
from nullsteer.files.timeline import SampleBuffer
from nullsteer.jobs.discovery import BatchEntry

MANIFEST_NAME = ".source"
OLD_HASHED_BYTES = 2**20  # 0.1.0 stored a file's size and the hash of this many leading bytes
CHECKED_SECONDS = 0.25
SILENCE_POWER_RATIO = 10 ** (-30 / 10)  # relative to the loudest segment
MIN_CORRELATION = 0.3
MAX_POWER_RATIO = 10  # of an output to its microphone
NOISE_POWER = 1e-7


class JobManifest(NamedTuple):
    fingerprints: list[str]  # of each input
    outputs: list[str]  # file names in the output directory


def compute_fingerprints(entry: BatchEntry) -> list[str]:
    """Return each input's SHA-256. Names, sizes and modification times do not identify a recording."""
    digests = []
    for path in entry.input_paths:
        with translate_read_errors(path), path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def write_manifest(entry: BatchEntry, manifest: JobManifest) -> None:
    with create_file_atomically(entry.output_directory / MANIFEST_NAME, True, entry.input_paths) as temporary_path:
        temporary_path.write_text(json.dumps(manifest._asdict()) + "\n", "ascii")


def read_manifest(entry: BatchEntry, settings: Settings) -> JobManifest:
    """A manifest of 0.1.0 is migrated if it is still valid; a missing or invalid one has no fingerprints."""
    path = entry.output_directory / MANIFEST_NAME
    with translate_write_errors(entry.output_directory):
        if not path.is_file():
            return JobManifest(fingerprints=[], outputs=[])
        text = path.read_bytes()
    try:
        stored = json.loads(text)  # unlike msgspec, it accepts names that are not valid Unicode
        return msgspec.convert([stored["fingerprints"], stored["outputs"]], JobManifest)
    except ValueError, KeyError, TypeError:
        return _migrate_manifest(entry, text, settings)


def _migrate_manifest(entry: BatchEntry, text: bytes, settings: Settings) -> JobManifest:
    path, *other_inputs = entry.input_paths
    with translate_read_errors(path), path.open("rb") as file:
        size, prefix_digest = path.stat().st_size, hashlib.sha256(file.read(OLD_HASHED_BYTES)).hexdigest()
    outputs = [output for output in get_output_paths(entry.output_directory, [path] * MAX_CHANNELS) if output.exists()]
    manifest = JobManifest(fingerprints=[], outputs=[output.name for output in outputs])
    if not other_inputs and text.split() == [b"%d" % size, prefix_digest.encode()]:
        with suppress(InputError), open_recording([path, *outputs]) as recording:
            input_count = recording.sources[0].channel_count
            channels = [number - 1 for number in settings.channels or range(1, input_count + 1)]
            is_complete = max(channels) < input_count and len(channels) == recording.channel_count - input_count
            if is_complete and (size <= OLD_HASHED_BYTES or _check_outputs_match(recording, channels)):
                write_manifest(entry, manifest := manifest._replace(fingerprints=compute_fingerprints(entry)))
    return manifest


def _check_outputs_match(recording: Recording, channels: list[int]) -> bool:
    """Return whether in each non-silent segment one of the last channels correlates with its entry of `channels`."""
    buffer = SampleBuffer(recording.read_blocks(), recording.channel_count)
    step, powers = round(CHECKED_SECONDS * recording.rate), list[np.ndarray]()
    while (start := len(powers) * step) <= buffer.end_position:
        block = buffer.read_frames(start, step)
        inputs, outputs = block[:, channels] - block[:, channels].mean(axis=0), block[:, -len(channels) :]
        powers.append(np.mean([inputs**2, outputs**2, inputs * outputs], axis=1))
    input_power, output_power, cross_power = np.stack(powers, axis=1)
    max_power = np.maximum(input_power, output_power).max(axis=1)
    is_correlated = (cross_power > MIN_CORRELATION * np.sqrt(input_power * output_power)).any(axis=1)
    is_silent = max_power <= SILENCE_POWER_RATIO * max_power.max()
    return bool((is_correlated | is_silent).all() & (output_power <= MAX_POWER_RATIO * input_power + NOISE_POWER).all())
