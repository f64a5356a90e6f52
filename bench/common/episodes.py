"""An hour of input for the soak test: each fault in turn, followed by speech. It is generated once and replayed.

The talkers sway and take turns, while a loudspeaker plays. The last channel is the playback reference.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.signal import lfilter

from bench.common.scenes import create_conversations, simulate_scene
from bench.common.speech import VoicePaths, read_voice
from nullsteer.lab.scene import Scene, Talker, Turns
from nullsteer.lab.simulate import Simulation, simulate

CLIP_SECONDS = 30
SILENCE_CLIPS = 20
FAULT_CLIPS = 4
SPEECH_CLIPS = 7  # two silences and six faults, each followed by speech, last an hour
BURST_SECONDS = 0.05
BURST_INTERVAL_SECONDS = 7


class Episode(NamedTuple):
    name: str
    fault_clip: NDArray[np.float32]
    repeat_count: int  # of fault_clip
    is_separable: bool  # False where the separator should report a problem
    simulation: Simulation


def _create_fan_noise(mixture: NDArray) -> NDArray:
    """Return low-pass noise from one direction, 20 dB below `mixture`, plus sensor noise."""
    rng = np.random.default_rng(0)
    noise = lfilter([1], [1, -0.95], rng.standard_normal(len(mixture)))
    mic_noise = np.column_stack([noise, np.roll(noise, 1)]) / noise.std()
    return mixture.std() * (0.1 * mic_noise + 0.01 * rng.standard_normal(mixture.shape))


def _simulate_with_echo(scene: Scene, voice_paths: VoicePaths) -> Simulation:
    playback = np.resize(read_voice(voice_paths[scene.seed % len(voice_paths)], scene.rate)[::-1], scene.sample_count)
    echo = simulate(replace(scene, talkers=[Talker(160, 0.15)], turns=None, noise=None), [playback]).images[:, 0]
    mixture, images = simulate_scene(scene, voice_paths)
    mic_signals = mixture + np.roll(echo, scene.rate // 50, axis=0) * mixture.std() / echo.std()
    return Simulation(np.column_stack([mic_signals, playback]).astype(np.float32), images)


def create_episodes(voice_paths: VoicePaths, rate: int) -> list[Episode]:
    """Every episode begins with new talkers at new positions."""
    times = np.arange(CLIP_SECONDS * rate)[:, None] / rate
    bursts = times % BURST_INTERVAL_SECONDS < BURST_SECONDS
    faults = {
        "digital silence": (np.zeros_like, SILENCE_CLIPS, True),
        "a fan alone": (_create_fan_noise, SILENCE_CLIPS, True),
        "bursts of NaN and infinity": (lambda clip: np.where(bursts, [np.nan, np.inf], clip), FAULT_CLIPS, True),
        "a dead channel": (lambda clip: clip * [1, 0], FAULT_CLIPS, False),
        "a copied channel": (lambda clip: clip[:, [0, 0]], FAULT_CLIPS, False),
        "a DC offset": (lambda clip: np.add(clip, [0.2, -0.1]), FAULT_CLIPS, True),
        "clipping": (lambda clip: np.clip(10 * clip, -1, 1), FAULT_CLIPS, True),
        "gain changes": (lambda clip: clip * np.where(times < CLIP_SECONDS / 2, 0.01, [2, 0.2]), FAULT_CLIPS, True),
    }
    episodes = []
    for seed, (name, (apply_fault, repeat_count, is_separable)) in enumerate(faults.items()):
        scene = replace(create_conversations(seed)["interview"], turns=Turns(), rate=rate, seconds=CLIP_SECONDS)
        simulation = _simulate_with_echo(scene, voice_paths)
        playback = simulation.mixture[:, 2] * (repeat_count != SILENCE_CLIPS)
        fault_clip = np.column_stack([apply_fault(simulation.mixture[:, :2]), playback]).astype(np.float32)
        episodes.append(Episode(name, fault_clip, repeat_count, is_separable, simulation))
    return episodes
