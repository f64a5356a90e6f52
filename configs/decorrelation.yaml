# The second paper's learner, for 2 to 8 microphones. docs/papers.md lists our departures and its own settings.
learner: decorrelation
renderer: stft
frame_ms: 256
hop_ms: 32
deadline_ms: 10000 # all of its period
ordering:
  every_ms: 64
  smoothing_hz: 5
  margin: 0.6
  by_place: false # the start sets the sides, even where talkers have no direction
crosstalk:
  frame_ms: 32
  delay_ms: 32
  hop_ms: 8
