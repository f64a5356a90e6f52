"""Kernels between the engine and an audio device."""
