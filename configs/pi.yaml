# For small boards: the live preset at less cost, with the same 10 ms of delay.
hop_ms: 128
deadline_ms: 48
fir:
  tail_ms: 78
  fit_hz: 2000
crosstalk:
  model_ms: 16
