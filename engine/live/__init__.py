"""Live separation on audio devices. Only this package imports sounddevice."""
