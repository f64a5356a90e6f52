"""Writers of the recording, the pipe and the state file. Each runs on its own thread until `session.stop_event`."""

import errno
import logging
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from nullsteer.errors import OutputError
from nullsteer.files.pcm import Audio, PcmFormat
from nullsteer.files.pipe import open_pipe
from nullsteer.files.resampling import Resampler
from nullsteer.files.wav_recorder import check_recording_path, open_wav_recorder
from nullsteer.live.options import is_directory_path
from nullsteer.live.session import Session, copy_frames

RECORD_INTERVAL_SECONDS = 0.25
PIPE_INTERVAL_SECONDS = 0.005
SAVE_INTERVAL_SECONDS = 60
MAX_BACKLOG_FRACTION = 0.9  # of the history: the rest may be overwritten while it is copied
DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

log = logging.getLogger("nullsteer")


def stream_history(
    session: Session, columns: slice, name: str, interval_seconds: float, position: int = 0, input_count: int = 0
) -> Iterator[Audio]:
    """Yield the first `input_count` inputs and the outputs in `columns` from frame `position` on, at the output rate.

    A reader that falls too far behind skips to the present, and is logged under `name`.
    """
    inputs, outputs = session.shared.inputs[:, :input_count], session.shared.outputs[:, columns]
    resampler = Resampler(session.rate, session.output_rate, input_count + outputs.shape[1])
    is_last = has_warned = False
    while not is_last:
        is_last, end = session.stop_event.wait(interval_seconds), session.frame_count
        if end - position > MAX_BACKLOG_FRACTION * len(outputs):
            if not has_warned:
                log.warning(f"{name} is too slow, so audio is missing from it")
            position, has_warned = end, True
        input_block = np.nan_to_num(copy_frames(inputs, position, end), posinf=0, neginf=0)
        yield resampler.process_block(np.hstack([input_block, copy_frames(outputs, position, end)]))
        position = end
    yield resampler.flush_output()


def choose_recording_path(record: Path, force: bool, is_restart: bool) -> Path:
    """Return `record`, or a new timestamped file if it is a directory or the process has restarted."""
    if not is_directory_path(record) and not is_restart:
        check_recording_path(record, force)
        return record
    stem = (record / "talkers" if is_directory_path(record) else record.with_suffix("")).as_posix()
    stem += time.strftime("-%Y%m%d-%H%M%S")
    paths = (Path(f"{stem}-{number}.wav" if number > 1 else f"{stem}.wav") for number in count(1))
    return next(path for path in paths if not path.exists())  # a board without a real-time clock repeats timestamps


def write_recording(session: Session, path: Path) -> None:
    """Raise OutputError if `path` cannot be created. A full disk or a failed write only logs a warning."""
    pcm, recorder = PcmFormat(session.output_rate, session.pipeline.channels.talkers, "s24le"), None
    blocks = stream_history(session, session.talker_columns, "the recording's disk", RECORD_INTERVAL_SECONDS)
    try:
        with open_wav_recorder(path, pcm, session.options.force) as recorder:
            log.info(f"recording to {path}")
            for block in filter(len, blocks):
                recorder.write_block(block)
    except OutputError as error:
        if recorder is None and getattr(error.__cause__, "errno", None) not in DISK_FULL_ERRNOS:
            raise
        log.warning(f"the recording has stopped, and the audio continues. {error}")


def write_pipe(session: Session, raw: bool) -> None:
    blocks = stream_history(session, session.output_columns, "the pipe's reader", PIPE_INTERVAL_SECONDS)
    with open_pipe(PcmFormat(session.output_rate, session.options.output_count), raw) as pipe:
        for block in filter(len, blocks):
            pipe.write_block(block)


def write_state_file(session: Session) -> None:
    for warning in session.pipeline.state_file.warnings if session.pipeline.state_file else []:
        log.warning(warning)
    is_last = has_warned = False
    while not is_last:
        is_last = session.stop_event.wait(SAVE_INTERVAL_SECONDS)
        try:
            session.pipeline.save_state_file()
        except OutputError as error:
            if not has_warned:
                log.warning(f"the state file was not saved, and the audio continues. {error}")
            has_warned = True
