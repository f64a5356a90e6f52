"""Channels that are no microphones: dead ones, copies, and a recorder's own mixes of its other channels."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from nullsteer.graph.player import Samples
from nullsteer.kernels.input.validity import DEAD_POWER_RATIO

MAX_RESIDUAL = 1e-4  # of a channel's power, after regression on the microphones
MIN_COEFFICIENT = 0.02  # of a channel's largest: smaller ones are rounding noise


class ChannelMap(NamedTuple):
    microphones: list[int]  # the channels that the others are made of
    mixing: Any  # (channels, microphones): each channel as a weighted sum of those


def map_channels(blocks: Iterable[Samples], channel_count: int) -> ChannelMap:
    """Find the fewest channels that span all others, and prefer a set that needs no negative weights."""
    gram = np.zeros((channel_count, channel_count))
    for block in blocks:
        differences = np.diff(block.astype(float), axis=0)  # at low frequencies, close microphones are copies too
        gram += differences.T @ differences
    powers = gram.diagonal()
    active_channels = np.flatnonzero(powers > DEAD_POWER_RATIO * powers.max()).tolist()
    for count in range(1, len(active_channels) + 1):
        candidates = []
        for subset in map(list, combinations(active_channels, count)):
            mixing = np.zeros((channel_count, count))
            mixing[active_channels] = np.linalg.lstsq(
                gram[np.ix_(subset, subset)], gram[np.ix_(subset, active_channels)]
            )[0].T
            if (np.vecdot(mixing, gram[:, subset]) >= (1 - MAX_RESIDUAL) * powers)[active_channels].all():
                sizes = abs(mixing) * np.sqrt(powers[subset])
                candidates.append(
                    ChannelMap(subset, mixing * (sizes > MIN_COEFFICIENT * sizes.max(axis=1, keepdims=True)))
                )
        if candidates:
            return min(candidates, key=lambda candidate: np.count_nonzero(candidate.mixing < 0))
    return ChannelMap([*range(channel_count)], np.eye(channel_count))
