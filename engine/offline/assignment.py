"""Which output each talker gets, and at which microphone they are given.

A talker with a microphone of their own has that microphone's output, and a known talker the output from before. The
others go from microphone 1's side to the last one's.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from nullsteer.files.state_file import KnownTalker
from nullsteer.offline.clustering import (
    MAX_DISTANCE,
    MIN_LINK_SIMILARITY,
    OWN_MIC_MARGIN_DB,
    Cluster,
    compute_distances,
)
from nullsteer.offline.directions import Locator
from nullsteer.offline.voices import compute_cosines, stack_voices

EARLY_DB = 12.0  # a microphone that hears a talker EARLY_SECONDS sooner counts as this much louder
EARLY_SECONDS = 1e-3
SIDE_SECONDS = 1.5e-4  # between the outer microphones, for half way to a side
SIDE_DB = 10.0  # the same in level
MAX_REFERENCE_LOSS_DB = 6.0  # below the loudest microphone: a fainter one is no talker's reference
OWN_MIC_BONUS = 8.0  # these are beside squared differences of sides, of 4 at most
KNOWN_TALKER_BONUS = 20.0


class Position(NamedTuple):
    side: float  # −1 at the first microphone to 1 at the last
    own_mic: int | None
    levels_db: Any  # (mics,) relative to the loudest


def get_position(cluster: Cluster, locator: Locator) -> Position:
    mic_count, magnitudes = len(cluster.magnitudes), cluster.magnitudes
    levels_db, loudest = 20 * np.log10(magnitudes / magnitudes.max()), int(magnitudes.argmax())
    delays, fits = np.transpose(
        [locator.estimate_delay(cluster.planes, cluster.weight, mic, loudest) for mic in range(mic_count)]
    )
    delays *= np.clip(5 * fits - 0.75, 0, 1)
    nearness = levels_db - EARLY_DB * np.clip(delays / EARLY_SECONDS, -1, 1)
    own_mic = int(nearness.argmax()) if (nearness > nearness.max() - OWN_MIC_MARGIN_DB).sum() == 1 else None
    louder = (levels_db[-1] - levels_db[0]) / SIDE_DB
    side = (delays[0] - delays[-1]) / SIDE_SECONDS + louder * abs(louder)
    side = side / (1 + abs(side)) if own_mic is None else 2 * own_mic / max(mic_count - 1, 1) - 1
    return Position(side=float(side), own_mic=own_mic, levels_db=levels_db)


def compute_known_distances(clusters: Sequence[Cluster], talker: KnownTalker) -> Any:
    """Return the signature distance from `talker` to each cluster, or less than −1 where the voices match."""
    planes, weights = [cluster.planes for cluster in clusters], [cluster.weight for cluster in clusters]
    distances = compute_distances(talker.planes * talker.weight, talker.weight, planes, weights)
    (cosines,) = compute_cosines(talker.voice.embedding[None], stack_voices([c.voice for c in clusters]).embedding)
    return np.where(cosines > MIN_LINK_SIMILARITY, distances / 10 - 2 * cosines, distances)


def assign_outputs(positions: Sequence[Position], output_mics: Sequence[int | None], known_distances: Any) -> list[int]:
    """Return each talker's output index. `output_mics` has each output's preferred microphone, or None.

    `known_distances` is (talkers, outputs), to the talker who had each output before, or NaN.
    """
    sides = np.linspace(-1, 1, len(output_mics))
    costs = np.square(np.subtract.outer([position.side for position in positions], sides))
    for row, position in zip(costs, positions, strict=True):
        row -= [OWN_MIC_BONUS * (mic is not None and mic == position.own_mic) for mic in output_mics]
    costs -= KNOWN_TALKER_BONUS * np.where(known_distances < MAX_DISTANCE, 1 - known_distances, 0)
    orders = np.array([*permutations(range(len(output_mics)), len(positions))], int)
    return orders[costs[np.arange(len(positions)), orders].sum(axis=1).argmin()].tolist()


def choose_reference_mic(position: Position, default_mic: int) -> int:
    if position.own_mic is not None and len(position.levels_db) > 2:
        return position.own_mic
    is_heard = position.levels_db[default_mic] > -MAX_REFERENCE_LOSS_DB
    return default_mic if is_heard else int(position.levels_db.argmax())
