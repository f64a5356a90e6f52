"""Make the audio in engine/sounds, replacing what is there. Piper varies a little from run to run.

pip install -e '.[lab]' piper-tts huggingface_hub
python scripts/make_sounds.py
"""

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice
from scipy.signal import butter, resample_poly, sosfilt

from nullsteer import sounds
from nullsteer.lab.scene import Array, Room, Scene, Talker
from nullsteer.lab.simulate import simulate

VOICE_RATE = 24_000  # the first of Opus's rates above Piper's 22,050 Hz
OPUS_COMPRESSION = 0.89  # about 33 kb/s
PEAK = 0.7
HIGHPASS_HZ = 60
PAUSE_SECONDS = (0.15, 0.45)

MODELS = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
TEXTS = {
    "ljspeech": """The ferry leaves at seven, so we should pack the bags tonight.
        I have put the tickets in the blue folder, just under the kitchen clock.
        If the weather holds, we can walk from the harbour to the lighthouse. It takes about an hour.
        My sister says the bakery there sells out before noon. Shall we bring sandwiches, in case she is right?
        The last boat comes back at sunset, and I would rather not sleep on the beach.""",
    "john": """Last spring I planted six rows of beans behind the garage.
        The rabbits found them first, and then the snails finished the job.
        This year I am building a proper fence, with a gate that actually shuts. My neighbour thinks it is a joke.
        He grows nothing but onions, which no animal will touch. Perhaps he has a point.
        Still, fresh beans with butter and pepper are worth a few splinters. Ask me again in August.""",
    "cori": """Our choir meets on Thursdays in the old railway station.
        The ceiling is so high that every note hangs in the air for ages. Nobody minds the cold.
        We are learning a Swedish song about fishing, although none of us can pronounce the words.
        Would you like to come along next week? We are short of tenors, and there is usually cake.
        Just follow the noise, and push the green door rather hard. It always sticks when it has been raining.""",
}
DEMO = Scene(
    talkers=[
        Talker(voice="ljspeech", angle=-40, sway=0.04, speaks=[(0, 4.3), (7, 11.5)]),
        Talker(voice="john", angle=35, distance=1.1, sway=0.04, speaks=[(3.5, 8.5), (10, 14)]),
    ],
    room=Room(rt60=0.25),
    array=Array(spacing=0.1),
    seconds=14,
    hiss=-45,
    noise=-12,
)


def synthesize_voice(model: str, text: str, rng: np.random.Generator) -> NDArray:
    weights, config = (hf_hub_download("rhasspy/piper-voices", name) for name in (model, f"{model}.json"))
    parts = []
    for sentence in PiperVoice.load(weights, config).synthesize(" ".join(text.split())):
        parts.append(resample_poly(sentence.audio_float_array, VOICE_RATE, sentence.sample_rate))
        parts.append(np.zeros(round(rng.uniform(*PAUSE_SECONDS) * VOICE_RATE)))
    voice = sosfilt(butter(4, HIGHPASS_HZ, "highpass", fs=VOICE_RATE, output="sos"), np.concatenate(parts))
    return PEAK * voice / np.abs(voice).max()


def main() -> None:
    rng = np.random.default_rng(0)
    for name, path in sounds.VOICES.items():
        voice = synthesize_voice(MODELS[name], TEXTS[name], rng)
        soundfile.write(path, voice, VOICE_RATE, "OPUS", format="OGG", compression_level=OPUS_COMPRESSION)
    mixture, images = simulate(DEMO)
    references = images.diagonal(axis1=1, axis2=2)
    for path, audio in (sounds.DEMO_MIXTURE, mixture), (sounds.DEMO_REFERENCES, references):
        soundfile.write(path, audio, DEMO.rate, "PCM_16", compression_level=1)


if __name__ == "__main__":
    main()
