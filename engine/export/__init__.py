"""`nullsteer export`: a streaming engine as a shared library that needs no Python."""
