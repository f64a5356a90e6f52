"""Separating many recordings in worker processes, so that a crash fails only one of them."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from shutil import rmtree
from typing import Literal, NamedTuple

import numpy as np

from nullsteer.errors import InputError, NullsteerError, OutputError
from nullsteer.files.atomic import check_output_path, make_temporary_name, translate_write_errors
from nullsteer.files.interrupts import clean_up_after, defer_signals
from nullsteer.files.permissions import create_directories, get_permission_templates, restrict_mode
from nullsteer.files.recording import open_recording
from nullsteer.files.source import is_pipe
from nullsteer.jobs.discovery import BatchEntry
from nullsteer.jobs.job import Job, JobResult, warm_up_kernels
from nullsteer.jobs.manifest import JobManifest, compute_fingerprints, read_manifest, write_manifest
from nullsteer.jobs.workers import WorkerPool, open_worker_pool

MAX_SAMPLE_DIFFERENCE = 1e-3  # of full scale, between two runs: processors round differently
REDO_HINT = "Move that directory away to redo only this recording, or redo all with --force."


class BatchResult(NamedTuple):
    recording: Path
    status: Literal["separated", "skipped", "failed"]
    messages: Sequence[str] = ()


def run_batch(entries: Iterable[BatchEntry], template: Job, worker_count: int) -> Generator[BatchResult]:
    """Separate each entry with the options of `template`. Yield results as they finish; closing stops the workers."""
    with open_worker_pool(_separate_entry) as pool:
        for entry in entries:
            while len(pool.running_tasks) >= worker_count:
                yield _wait_for_result(pool)
            job = _redirect_job(replace(template, input_paths=entry.input_paths), entry.output_directory)
            try:
                if _prepare_entry(entry, job):
                    pool.submit_task(entry, entry, job)
                else:
                    yield BatchResult(entry.name, "skipped")
            except NullsteerError as error:
                yield BatchResult(entry.name, "failed", [str(error)])
        while pool.running_tasks:
            yield _wait_for_result(pool)


def _redirect_job(job: Job, output_directory: Path) -> Job:
    return replace(job, destination=replace(job.destination, path=output_directory))


def _wait_for_result(pool: WorkerPool[BatchEntry]) -> BatchResult:
    entry, result = pool.wait_for_result()
    return result or BatchResult(entry.name, "failed", ["Its process was killed. If memory ran out, use fewer --jobs."])


def _prepare_entry(entry: BatchEntry, job: Job) -> bool:
    """Return False if the entry is complete. Otherwise compile its kernels here, once for all workers."""
    if pipe := next(filter(is_pipe, entry.input_paths), None):
        raise InputError(f"{pipe} is a pipe: expected a file. For a pipe, use nullsteer separate.")
    if not job.destination.force and (manifest := read_manifest(entry, job.settings)).outputs:
        present = [(entry.output_directory / name).exists() for name in manifest.outputs]
        if manifest.fingerprints == compute_fingerprints(entry):
            if all(present):
                _mirror_directories(entry)
                return False
        elif manifest.fingerprints and any(present):
            raise OutputError(f"{entry.output_directory} is of another input, or this one was changed. {REDO_HINT}")
    with job.open_recording() as (recording, settings):
        warm_up_kernels(settings, recording.rate, recording.channel_count)
    _mirror_directories(entry)
    return True


def _mirror_directories(entry: BatchEntry) -> None:
    """Create the output directories, each no more permissive than its input directory and that one's ancestors."""
    templates: list[Path] = []
    with translate_write_errors(entry.output_directory):
        for depth, (directory, template) in enumerate(entry.mirrored_directories):
            templates.append(template)
            create_directories(directory, templates)
            if depth:  # an existing output root keeps its mode
                restrict_mode(directory, templates)
        templates += get_permission_templates(entry.input_paths)
        create_directories(entry.output_directory, templates)
        restrict_mode(entry.output_directory, templates)


def _separate_entry(entry: BatchEntry, job: Job) -> BatchResult:
    try:
        previous, fingerprints = read_manifest(entry, job.settings), compute_fingerprints(entry)
        with translate_write_errors(directory := entry.output_directory):
            existing = [path for path in directory.iterdir() if not path.name.startswith(".")]
            is_beside_input = any(path.parent.samefile(directory) for path in entry.input_paths)
        if existing and not (job.destination.force or is_beside_input):
            result = _restore_outputs(entry, job, previous.outputs if previous.fingerprints == fingerprints else [])
        else:
            result = job.separate_recording()
        names = [path.name for path in result.paths]
        for path in existing:
            # An earlier run may have written more talkers, whose files could hold audio that was since erased.
            if job.destination.force and path.name in previous.outputs and path.name not in names:
                with translate_write_errors(path):
                    path.unlink()
        write_manifest(entry, JobManifest(fingerprints, names))
        return BatchResult(entry.name, "separated", [*result.verdict.summary_lines, *result.warnings])
    except NullsteerError as error:
        return BatchResult(entry.name, "failed", [str(error)])


def _restore_outputs(entry: BatchEntry, job: Job, earlier_outputs: Sequence[str]) -> JobResult:
    """Separate into a staging directory and add the outputs that are missing. No existing file is changed.

    An existing output must have the same audio as the new one, or be in `earlier_outputs` of the same recording.
    """
    directory = entry.output_directory
    staging_directory = directory / make_temporary_name()
    with clean_up_after(lambda: rmtree(staging_directory, ignore_errors=True)), translate_write_errors(directory):
        result = _redirect_job(job, staging_directory).separate_recording()
        staged_paths = {directory / path.name: path for path in result.paths}
        for path, staged_path in staged_paths.items():
            check_output_path(path, True, entry.input_paths)
            if path.exists() and not _have_same_audio(path, staged_path):
                if path.name not in earlier_outputs:
                    raise OutputError(f"{path} exists and differs from this recording's result. {REDO_HINT}")
                result.warnings.append(f"{path} was kept, although it differs from this run's result.")
        with defer_signals():
            for path, staged_path in staged_paths.items():
                if not path.exists():
                    staged_path.replace(path)
    kept_paths = [path for name in earlier_outputs if (path := directory / name).exists()]
    return result._replace(paths=[*dict.fromkeys([*staged_paths, *kept_paths])])


def _have_same_audio(first_path: Path, second_path: Path) -> bool:
    with suppress(NullsteerError), open_recording([first_path, second_path]) as recording:
        if len({(source.rate, source.channel_count, source.frame_count) for source in recording.sources}) == 1:
            differences = (np.subtract(*np.hsplit(block, 2)) for block in recording.read_blocks())
            return all((np.abs(difference) <= MAX_SAMPLE_DIFFERENCE).all() for difference in differences)
    return False
