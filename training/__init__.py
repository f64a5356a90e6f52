"""Trains the bundled weights. It imports PyTorch and never the engine, and also runs on Python 3.12."""
