"""The offline driver: separation of overlapping windows, and one clustering over the recording."""
