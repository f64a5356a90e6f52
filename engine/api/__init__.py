"""The Python API: whole recordings, streams, and the quality report."""
