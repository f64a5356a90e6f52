"""Finding the clock of each track of a recording, with warnings that describe the corrections."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from nullsteer.files.drift import measure_clock
from nullsteer.files.lag import Dropouts, compute_sync_signal, find_dropouts, find_initial_lag, get_decimation
from nullsteer.files.metadata import have_same_timecode
from nullsteer.files.time_format import format_list, format_time
from nullsteer.files.timeline import Clock, Gap, Track

MAX_UNCHECKED_SECONDS = 30  # at either end; more is reported in a warning


class Alignment(NamedTuple):
    clock: Clock
    dropouts: Dropouts


def synchronize_tracks(tracks: Sequence[Track]) -> tuple[list[Clock], list[str]]:
    """Return each track's clock, and warnings. The common clock runs at the first track's rate, from the earliest."""
    get_sync_signal, decimation = cache(compute_sync_signal), get_decimation(tracks[0].rate)

    @cache
    def align_tracks(reference: Track, other: Track) -> Alignment | None:
        signals = get_sync_signal(reference), get_sync_signal(other)
        match = find_initial_lag(*signals)
        clock = match and measure_clock(reference, other, *(decimation * value for value in match))
        return Alignment(clock, find_dropouts(*signals, clock, decimation)) if clock else None

    def is_locked(known: Track, track: Track) -> bool:
        result = align_tracks(known, track)
        return bool(result and result.clock == Clock() and result.dropouts.is_lag_constant)

    # Tracks from one recorder get the clock of its first track, which preserves the delays between them.
    recorders: dict[Track, Track] = {}
    for track in tracks:
        siblings = [known for known in recorders if have_same_timecode(known.source, track.source)]
        sibling = next(iter(siblings or (known for known in recorders if is_locked(known, track))), None)
        recorders[track] = recorders[sibling] if sibling else track
    filled = {track: track for track in recorders.values()}  # each with the gaps found so far
    first, *others = filled
    # A gap in the first recorder may also be in one that was examined before it was found.
    for track in others + others[:-1]:
        if result := align_tracks(filled[first], filled[track]):
            reference = _add_gaps(filled[first], result.dropouts.in_reference)
            if align_tracks(reference, other := _add_gaps(filled[track], result.dropouts.in_other)):
                filled[first], filled[track] = reference, other

    is_one_file = len({track.source for track in tracks}) == 1
    names = {track: f"channel {track.channels[0] + 1}" if is_one_file else str(track.source.path) for track in tracks}
    clocks, warnings = {first: filled[first].clock}, list[str]()
    for track in others:
        result = align_tracks(filled[first], filled[track])
        clocks[track] = result.clock._replace(gaps=filled[track].clock.gaps) if result else Clock()
        warnings += _describe_alignment(result, filled[first], filled[track], names[first], names[track])
    for track in tracks:
        if gaps := clocks[recorders[track]].gaps:
            times = (f"{1000 * size / track.rate:.0f} ms at {format_time(start / track.rate)}" for start, size in gaps)
            warnings.append(f"{names[track]} dropped {format_list(times)}: the others were kept in step with it.")
    start = math.floor(min(clock.get_inverse().offset for clock in clocks.values()))
    clocks = {track: clock._replace(offset=clock.convert_position(start)) for track, clock in clocks.items()}
    return [clocks[recorders[track]] for track in tracks], warnings


def _add_gaps(track: Track, gaps: Sequence[Gap]) -> Track:
    return track._replace(clock=track.clock.with_gaps(gaps))


def _describe_alignment(
    alignment: Alignment | None, reference: Track, other: Track, reference_name: str, name: str
) -> Iterator[str]:
    if alignment is None:
        yield f"No common sound was found in {reference_name} and {name}: taken to start together."
        return
    clock, checked, rate = alignment.clock, alignment.dropouts.checked, reference.rate
    if not alignment.dropouts.is_lag_constant:
        yield f"{name} could not be kept in step with {reference_name}, so it may be poorly separated."
        return
    deviations, start = [], clock.to_reference_position(0)
    if clock.offset:
        deviations.append(f"starts {abs(start) / rate:.3f} s {'later' if start > 0 else 'earlier'}")
    if clock.drift:
        deviations.append(f"runs {abs(clock.drift) * 1e6:.1f} ppm {'faster' if clock.drift > 0 else 'slower'}")
    end, status = min(reference.frame_count, clock.to_reference_position(other.frame_count)), "corrected"
    if not checked:
        status = "adjusted, but there is too little common sound to check it"
    elif max(checked.start - max(0, start), end - checked.stop) > MAX_UNCHECKED_SECONDS * rate:
        interval = f"from {format_time(checked.start / rate)} to {format_time(checked.stop / rate)}"
        status = f"in step {interval}, with no common sound to check the rest by"
    if deviations:
        yield f"{name} {' and '.join(deviations)} than {reference_name}: {status}."
