# A causal network and a beamformer in a closed loop, with 10 ms of delay: for the sound card and for pipes.
learner: tracker
renderer: fir
