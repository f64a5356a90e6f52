"""From the talkers that the clustering found to the outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nullsteer.config.settings import Settings
from nullsteer.files.state_file import KnownTalker
from nullsteer.graph.channels import get_reference_mics
from nullsteer.offline.assignment import assign_outputs, choose_reference_mic, compute_known_distances, get_position
from nullsteer.offline.clustering import Cluster
from nullsteer.offline.directions import Locator
from nullsteer.offline.redundancy import ChannelMap


class OutputMap(NamedTuple):
    talker_outputs: list[int]  # each talker's own output
    reference_mics: list[int]  # each talker's, among the channel map's microphones
    output_channels: tuple[int, ...]  # the input channel at which each output is given
    mixing: Any  # (outputs, talkers): each output as a weighted sum of the talkers


def has_output_per_channel(settings: Settings, channel_map: ChannelMap) -> bool:
    """Return whether a copied or mixed channel gets an output: the same copy or mix of the other outputs."""
    return (
        settings.talkers is None and settings.toward is None and len(channel_map.mixing) > len(channel_map.microphones)
    )


def map_outputs(
    settings: Settings,
    clusters: Sequence[Cluster],
    channel_map: ChannelMap,
    locator: Locator,
    known: Sequence[KnownTalker],
) -> OutputMap:
    microphones, channel_count = channel_map.microphones, len(channel_map.mixing)
    if settings.talkers == "auto":
        output_count = max([len(clusters) or channel_count, *(talker.output + 1 for talker in known)])
    else:
        output_count = settings.talkers or channel_count
    is_per_channel = has_output_per_channel(settings, channel_map) and len(clusters) <= len(microphones)
    outputs = microphones if is_per_channel else [*range(output_count)]  # that a talker may get
    default_mics = get_reference_mics(settings, len(outputs), len(microphones))

    known_distances = np.full((len(clusters), len(outputs)), np.nan)
    for talker in known:
        if talker.output in outputs and len(talker.planes) == len(microphones) ** 2 and clusters:
            known_distances[:, outputs.index(talker.output)] = compute_known_distances(clusters, talker)
    positions = [get_position(cluster, locator) for cluster in clusters]
    output_mics = range(len(outputs)) if len(outputs) == len(microphones) else [None] * len(outputs)
    indices = assign_outputs(positions, output_mics, known_distances)
    reference_mics = [choose_reference_mic(p, default_mics[index]) for p, index in zip(positions, indices, strict=True)]

    talker_outputs = [outputs[index] for index in indices]
    mixing = channel_map.mixing[:, indices] if is_per_channel else np.eye(output_count)[:, indices]
    channels = [*range(channel_count)] if is_per_channel else [microphones[mic] for mic in default_mics]
    for output, mic in zip(talker_outputs, reference_mics, strict=True):
        channels[output] = microphones[mic]
    return OutputMap(talker_outputs, reference_mics, tuple(channels), mixing.astype(np.float32))
