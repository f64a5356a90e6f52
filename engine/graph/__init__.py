"""Allocates each stage's state, and fills the scheduler's tables."""
