"""Simulating a mixture and its ground truth from dry voices in a room."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.io import wavfile
from scipy.signal import resample_poly

from nullsteer import sounds
from nullsteer.errors import InputError, OutputError, SettingsError
from nullsteer.files.atomic import create_files_atomically, translate_write_errors
from nullsteer.files.recording import open_recording
from nullsteer.lab.acoustics import RoomModel
from nullsteer.lab.conversation import create_speech_gate, draw_turns
from nullsteer.lab.motion import render_image
from nullsteer.lab.scene import Scene, Talker, read_scene, validate_scene

PEAK = 0.5
REUSE_SECONDS = 7  # the offset between two uses of one bundled voice


class Simulation(NamedTuple):
    mixture: NDArray[np.float32]  # (samples, mics)
    images: NDArray[np.float32]  # (samples, talkers, mics): each talker alone, at each microphone


def simulate(scene: Scene, voices: Sequence[ArrayLike] | None = None) -> Simulation:
    """`voices`, one mono array per talker at the scene's rate, replace the scene's."""
    scene = validate_scene(scene)
    if voices is None:
        voices = [_read_voice(talker, k, scene) for k, talker in enumerate(scene.talkers)]
    if len(voices) != len(scene.talkers):
        raise SettingsError(f"len(voices)={len(voices)}: expected {len(scene.talkers)}, one for each talker")
    room = RoomModel(scene)
    rng = np.random.default_rng([scene.seed, 1])  # draws the turns and the sway
    intervals = draw_turns(scene, rng) if scene.turns else [talker.speaks for talker in scene.talkers]
    images = np.zeros((scene.sample_count, len(voices), scene.array.mic_count), np.float32)
    for k, talker in enumerate(scene.talkers):
        gate = create_speech_gate(intervals[k], scene)
        image = render_image(gate * _fit_voice(np.asarray(voices[k]), k, scene), k, scene, room, rng)
        if image.any():  # `level` applies to the intervals of speech
            images[:, k] = image * (10 ** (talker.level / 20) * np.sqrt(np.mean(gate**2) / np.mean(image**2)))
    if not images.any():
        raise SettingsError(f"nobody speaks in the scene's {scene.seconds:g} s: check speaks, skip and the voices")

    mixture, rng = images.sum(axis=1), np.random.default_rng(scene.seed)
    speech_rms = mixture.std()
    if scene.hiss is not None:
        mixture += speech_rms * 10 ** (scene.hiss / 20) * rng.standard_normal(mixture.shape, np.float32)
    if scene.noise is not None:
        mixture += speech_rms * 10 ** (scene.noise / 20) * room.generate_diffuse_noise(scene.sample_count, rng)
    gain = PEAK / np.abs(mixture).max()
    images *= gain
    return Simulation(gain * mixture, images)


def simulate_file(scene_file: Path, directory: Path, force: bool) -> list[Path]:
    """Write the mixture and each talker's image, with a channel per microphone, and return their paths."""
    scene = read_scene(scene_file)
    paths = [directory / "mixture.wav", *(directory / f"talker-{k + 1}.wav" for k in range(len(scene.talkers)))]
    if stale := sorted(set(directory.glob("talker-*.wav")) - set(paths)):
        raise OutputError(f"{stale[0]} would pass for a talker of this scene: remove it, or choose another directory")
    inputs = [scene_file, *(Path(talker.voice) for talker in scene.talkers if talker.voice)]
    with create_files_atomically(paths, force, inputs) as temporary_paths:
        mixture, images = simulate(scene)
        for path, temporary_path, audio in zip(paths, temporary_paths, [mixture, *images.swapaxes(0, 1)], strict=True):
            with translate_write_errors(path):
                wavfile.write(temporary_path, scene.rate, audio)
    return paths


def _read_voice(talker: Talker, index: int, scene: Scene) -> NDArray:
    reuse_count, voice_index = divmod(index, len(sounds.VOICES))
    name = talker.voice or [*sounds.VOICES][voice_index]
    path = sounds.VOICES.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"there is no voice {name}: expected an audio file, or one of {', '.join(sounds.VOICES)}")
    with open_recording([path], channels=[1]) as recording:
        voice = np.concatenate([np.empty(0, np.float32), *(block[:, 0] for block in recording.read_blocks())])
    used_count = math.ceil((talker.skip + scene.seconds) * recording.rate)
    voice = resample_poly(voice[:used_count], scene.rate, recording.rate)
    return voice if talker.voice else np.roll(voice, -reuse_count * REUSE_SECONDS * scene.rate)


def _fit_voice(voice: NDArray, index: int, scene: Scene) -> NDArray:
    """Truncate or repeat talker `index`'s voice to the scene's length."""
    if voice.ndim != 1 or not np.isfinite(voice).all() or not voice.any():
        raise InputError(
            f"talker {index + 1}'s voice is silent, not finite or not mono: expected one channel of speech"
        )
    return np.resize(np.roll(voice, -round(scene.talkers[index].skip * scene.rate)), scene.sample_count)
