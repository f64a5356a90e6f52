"""File-to-file separation of one recording or a batch."""
