"""Trains the voice encoder, by distillation."""
