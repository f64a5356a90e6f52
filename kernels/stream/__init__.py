"""The stream separator: one slot for each output, in a closed loop of a causal network and a beamformer."""
