# The first paper's online form: one frame a block, one iteration a frame.
learner: blockwise
renderer: stft
scaling: direction
frame_ms: 128
hop_ms: 32
deadline_ms: 10000 # all of its period
blockwise:
  block_ms: 0
  iterations: 1
  gain: 100
  step: 0.005 # the paper gives no μ
  level_ms: 1000
ordering:
  every_ms: 64
  margin: 0.05
  smoothing_hz: 0 # each bin converges on its own, so its neighbours say nothing of its order
crosstalk:
  method: paper
  frame_ms: 128
  delay_ms: 128
  hop_ms: 8
  step: 0.1
  delta: 0.01
  floor: 0
