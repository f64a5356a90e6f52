"""Beamformers, and the spatial covariances by which talkers are identified."""
