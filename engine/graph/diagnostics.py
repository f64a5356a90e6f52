"""Warnings about faulty microphones and talker counts. Channels are numbered as in the user's input, from 1."""

from collections.abc import Sequence

from numpy.typing import NDArray

from nullsteer.config.settings import Settings
from nullsteer.graph.channels import select_inputs
from nullsteer.kernels.input.corruption import BurstDetector
from nullsteer.kernels.input.validity import STATUS_COPY, STATUS_DEAD, STATUS_OK, Validity

FAULT_DESCRIPTIONS = {STATUS_DEAD: "dead", STATUS_COPY: "a copy of another"}
PERSISTENT_FAULT_FRACTION = 0.8  # of the non-silent blocks
MIN_REPORTED_SECONDS = 1.0
SILENCE_WARNING = "the input is silent, and so is the output"


def describe_channel_status(statuses: Sequence[int], settings: Settings) -> str | None:
    numbered = zip(_get_channel_numbers(settings, len(statuses)), statuses, strict=True)
    faults = [f"channel {number} is {FAULT_DESCRIPTIONS[status]}" for number, status in numbered if status != STATUS_OK]
    if not faults:
        return None
    if len(statuses) - len(faults) > 1:
        return f"{' and '.join(faults)}, so {'they are' if faults[1:] else 'it is'} left out"
    return f"{' and '.join(faults)}, so the audio passes through unseparated: separating needs two working microphones"


def describe_wiring(bits: int, settings: Settings, mic_count: int) -> str | None:
    """`bits` is the mask that `find_unusable_channels` returns."""
    statuses = [STATUS_DEAD if bits >> k & 1 else STATUS_COPY * (bits >> mic_count + k & 1) for k in range(mic_count)]
    return describe_channel_status(statuses, settings)


def describe_input_faults(corruption: BurstDetector, validity: Validity, settings: Settings) -> list[str]:
    """Return the warnings about all of a stream's input so far."""
    if not (total := validity.block_counts[0].sum() * validity.block_seconds):
        return [SILENCE_WARNING]
    statuses, warnings = [], []
    for index, number in enumerate(_get_channel_numbers(settings, len(validity.block_counts))):
        durations = _get_fault_seconds(validity, index)
        statuses.append(next((s for s in durations if durations[s] > PERSISTENT_FAULT_FRACTION * total), STATUS_OK))
        durations.pop(statuses[-1], None)
        warnings += _describe_transient_faults(number, durations, corruption.burst_counts[index])
    return [*filter(None, [describe_channel_status(statuses, settings)]), *warnings]


def describe_channels(
    mixing: NDArray, microphones: Sequence[int], corruption: BurstDetector, validity: Validity, settings: Settings
) -> list[str]:
    """Return the warnings about a file whose channels are `mixing`, (channels, microphones), times `microphones`."""
    if not validity.block_counts[0].sum():
        return [SILENCE_WARNING]
    numbers, warnings = _get_channel_numbers(settings, len(mixing)), []
    for index, number in enumerate(numbers):
        durations = {STATUS_DEAD: _get_fault_seconds(validity, index)[STATUS_DEAD]} if index in microphones else {}
        if index not in microphones:
            sources = [str(numbers[microphones[column]]) for column in mixing[index].nonzero()[0]]
            fault = ["dead", "a copy of another", f"a mix of channels {', '.join(sources)}"][min(len(sources), 2)]
            warnings.append(f"channel {number} is {fault}, so it is not used as a microphone")
        warnings += _describe_transient_faults(number, durations, corruption.burst_counts[index])
    return warnings


def describe_talker_count(talker_count: int, output_count: int, unassigned_count: int) -> list[str]:
    """`unassigned_count` additional talkers have no output of their own."""
    if unassigned_count:
        return [
            f"there seem to be more than {output_count} talkers, perhaps {output_count + unassigned_count}, "
            "so some share an output: give more --talkers, or auto"
        ]
    if 0 < talker_count < output_count:
        talkers = f"{talker_count} talkers were" if talker_count > 1 else "1 talker was"
        silent_count = output_count - talker_count
        return [f"{talkers} found, so {f'{silent_count} outputs are' if silent_count > 1 else '1 output is'} silent"]
    return []


def _get_channel_numbers(settings: Settings, mic_count: int) -> list[int]:
    references = settings.reference_channels
    channel_count = max([mic_count + len(references), *references, *(settings.channels or ())])
    return [index + 1 for index in select_inputs(settings, channel_count)[:mic_count]]


def _get_fault_seconds(validity: Validity, index: int) -> dict[int, float]:
    """Return the duration of each fault status. A silent track without bleed does not count as dead."""
    seconds = validity.block_counts[index] * validity.block_seconds
    return {STATUS_DEAD: seconds[STATUS_DEAD] * (validity.isolated[index] < 1), STATUS_COPY: seconds[STATUS_COPY]}


def _describe_transient_faults(number: int, durations: dict[int, float], burst_count: int) -> list[str]:
    faults = [f"{FAULT_DESCRIPTIONS[s]} for {t:.0f} s" for s, t in durations.items() if t >= MIN_REPORTED_SECONDS]
    if burst_count:
        faults.append(f"briefly corrupt {'once' if burst_count == 1 else f'{burst_count} times'}")
    return [f"channel {number} was {fault}, and was left out meanwhile" for fault in faults]
