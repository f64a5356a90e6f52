# The best result from a whole recording, with hindsight. The default for files.
driver: offline
crosstalk: # for method: paper; the model has frames of its own
  frame_ms: 64
  delay_ms: 64
  hop_ms: 16
