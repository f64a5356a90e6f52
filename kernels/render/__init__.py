"""The audio path: the linear filters, speech activity and the mixer."""
