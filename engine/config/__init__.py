"""Every setting, and how they are read."""
