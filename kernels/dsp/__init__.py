"""Transforms, small matrices and smoothing. `bins` is the last axis, padded to whole lanes."""
