"""Trains the causal network inside the closed loop that it runs in."""
