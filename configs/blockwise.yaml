# The first paper's system, with the settings of its Table 1: blockwise ICA and crosstalk subtraction.
learner: blockwise
renderer: stft
scaling: direction
frame_ms: 128
hop_ms: 32
deadline_ms: 10000 # all of its period
hold_back: false # block m gets W(m−2); true holds the audio back for its own block's matrices
blockwise:
  block_ms: 1000
  iterations: 100
  gain: 100
  step: 0.005 # the paper gives no μ; a larger one fits each second too closely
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
