"""Decoding with FFmpeg: video, and formats that libsndfile lacks. Audio is aligned to its timestamps."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from nullsteer.errors import InputError
from nullsteer.files.pcm import Audio
from nullsteer.files.resampling import resample_blocks
from nullsteer.files.source import Source, check_format, generate_silence
from nullsteer.files.timeline import SampleBuffer, stack_channels

MIN_GAP_SECONDS = 0.015  # above the rounding of timestamps, and below the duration of a lost packet
MAX_GAP_SECONDS = 3600  # a longer jump is a new timeline, as where two transport streams were concatenated
TOLERANCE_SECONDS = 0.1  # of timestamp error, as in FFmpeg's resampler
WINDOW_FRAME_COUNT = 50  # a timestamp offset that lasts fewer frames is jitter
PRIMING_SAMPLES = {"mp3": 1105, "mp2": 481, "ac3": 256}  # by codec; AAC's is its first frame
TAG_NAMES = {name: name for name in ("title", "artist", "album", "date", "comment", "genre", "copyright")}
TAG_NAMES["track"] = "tracknumber"  # from FFmpeg's name to soundfile's


def open_with_ffmpeg(path: Path, all_tracks: bool) -> Source:
    """Open the default track, or every mono track if the default is mono. Channels keep the file's order."""
    try:
        with _open_container(path) as container:
            if not (streams := [stream for stream in container.streams.audio if stream.codec_context]):
                raise InputError(f"{path} has no sound track: expected at least one audio stream.")
            default = next((s for s in streams if s.disposition & av.stream.Disposition.default), streams[0])
            monos = [stream for stream in streams if stream.codec_context.layout.nb_channels == 1]
            selected = streams if all_tracks else monos if default in monos else [default]
            first_frames = {stream.index: next(_decode_frames(path, stream.index, [])) for stream in selected}
            audio_start = min((frame.time for frame in first_frames.values() if frame.time is not None), default=0)
            lead_seconds = _measure_audio_lead(container, selected[0], first_frames[selected[0].index], audio_start)
            rate = max(frame.sample_rate for frame in first_frames.values())
            frame_count = container.duration and round(container.duration / av.time_base * rate)
            tags = {
                TAG_NAMES[key.lower()]: text for key, text in container.metadata.items() if key.lower() in TAG_NAMES
            }
    except (av.FFmpegError, StopIteration) as error:
        raise InputError(f"{path} is not audio, or is damaged. Check that it plays, and export it as WAV.") from error
    origin = audio_start + (lead_seconds if lead_seconds <= TOLERANCE_SECONDS else 0)
    channel_counts = [frame.layout.nb_channels for frame in first_frames.values()]

    def read_stream(index: int, frame: Any) -> Iterator[Audio]:
        start = 0 if frame.time is None else round((frame.time - origin) * frame.sample_rate)
        buffer = SampleBuffer(_decode_stream(source, index, frame, start), frame.layout.nb_channels)
        return resample_blocks(buffer.iterate_blocks(-start), frame.sample_rate, rate, frame.layout.nb_channels)

    def read_blocks() -> Iterator[Audio]:
        return stack_channels([read_stream(*item) for item in first_frames.items()], channel_counts)

    subtype = "PCM_16" if next(iter(first_frames.values())).format.bits == 16 else "COMPRESSED"
    source = Source(path, rate, sum(channel_counts), frame_count, subtype, read_blocks, tags=tags)
    if len(selected) < len(streams):
        source.add_warning(f"has {len(streams)} sound tracks, and not all were read. --channels counts through them.")
    if lead_seconds > TOLERANCE_SECONDS:
        source.add_warning(f"has audio from {lead_seconds:.3f} s before its first video frame, and so do the outputs.")
    return source


def _open_container(path: Path) -> Any:
    return av.open(f"file:{path}")  # so that a colon in the name is not parsed as a protocol


def _measure_audio_lead(container: Any, stream: Any, first_frame: Any, audio_start: float) -> float:
    """Return the seconds of decoded audio before the first video frame, or else those of the encoder's priming."""
    videos = [video for video in container.streams.video if not video.disposition & av.stream.Disposition.attached_pic]
    video_starts = [float(video.start_time * video.time_base) for video in videos if video.start_time is not None]
    is_avi, codec = container.format.name == "avi", stream.codec_context.codec.canonical_name
    if video_starts and not is_avi:  # AVI has no timestamps: both streams start at 0, the audio with its priming
        return min(video_starts) - audio_start
    if codec == "aac" and not next(container.demux(stream)).has_sidedata("skip_samples"):
        return first_frame.samples / first_frame.sample_rate
    return PRIMING_SAMPLES.get(codec, 0) / first_frame.sample_rate if is_avi else 0


def _decode_frames(path: Path, index: int, errors: list[Exception]) -> Iterator[Any]:
    """Skip the packets that cannot be decoded. A container error ends the stream, and is appended to `errors`."""
    try:
        with _open_container(path) as container:
            for packet in container.demux(container.streams[index]):
                with suppress(av.FFmpegError):
                    yield from packet.decode()
    except av.FFmpegError as error:
        errors.append(error)


def _measure_offsets(frames: Iterator[Any]) -> Iterator[tuple[Any, float]]:
    """Yield each frame with its offset: its timestamp minus the duration of the frames before it."""
    elapsed_seconds = offset = 0.0
    for frame in frames:
        offset = offset if frame.time is None else frame.time - elapsed_seconds
        elapsed_seconds += frame.samples / frame.sample_rate
        yield frame, offset


def _find_gaps(frames: Iterator[tuple[Any, float]]) -> Iterator[tuple[Any, float]]:
    """Take frames with their offsets, and yield each with the seconds of audio that are missing before it.

    Lost packets raise the offset of all later frames, while jitter does not persist. So there is a gap where every
    offset in the next window exceeds every offset in the previous one, or exceeds the tolerance.
    """
    past, window = deque[float](maxlen=WINDOW_FRAME_COUNT), deque(islice(frames, WINDOW_FRAME_COUNT))
    baseline = 0.0  # the offset of a frame that is on time
    while future := [offset for _, offset in window]:
        gap_seconds, min_offset = 0.0, min(future)
        if not past or max(future) < baseline - TOLERANCE_SECONDS or min_offset > baseline + MAX_GAP_SECONDS:
            baseline = future[0]  # a new timeline: no audio is dropped to meet a timestamp
            past.clear()
        elif min_offset > min(max(baseline, *past) + MIN_GAP_SECONDS, baseline + TOLERANCE_SECONDS):
            gap_seconds = min_offset - min(baseline, *past)
            baseline += gap_seconds
            past.clear()
        past.append(future[0])
        yield window.popleft()[0], gap_seconds
        window.extend(islice(frames, 1))


def _decode_stream(source: Source, index: int, first_frame: Any, position: int) -> Iterator[Audio]:
    """Yield a stream from its first frame on, with gaps as silence. It starts at `position` in `source`."""
    rate, channel_count = first_frame.sample_rate, first_frame.layout.nb_channels
    interleaver, errors = av.AudioResampler(format="flt"), list[Exception]()
    for frame, gap_seconds in _find_gaps(_measure_offsets(_decode_frames(source.path, index, errors))):
        check_format(source.path, (frame.sample_rate, frame.layout.nb_channels), (rate, channel_count))
        if gap := round(gap_seconds * rate):
            source.damaged_ranges.add(range(position * source.rate // rate, (position + gap) * source.rate // rate))
            yield from generate_silence(gap, channel_count)
        position += gap + frame.samples
        for interleaved in interleaver.resample(frame):
            yield np.array(interleaved.to_ndarray(), np.float32).reshape(-1, channel_count)
    if errors:
        source.warn_truncated(position * source.rate // rate)
