"""Reading and writing audio files and pipes."""
