"""The limits of the engine's input, which are checked before any processing."""

MIN_RATE = 8_000  # Hz
MAX_RATE = 192_000  # Hz
MAX_CHANNELS = 8
MAX_INPUT_CHANNELS = 64  # among which the setting `channels` selects
MAX_TALKERS = 8
MIN_SPEECH_SECONDS = 0.5  # for a source to count as a talker
MAX_WINDOW_SAMPLES = 25_000_000  # summed over the channels of an offline window
MAX_CONFIG_BYTES = 65_536
MAX_STATE_BYTES = 16 << 20
MAX_CONFIG_DEPTH = 8
MIN_SPACING_METRES = 0.005
MAX_SPACING_METRES = 2.0
