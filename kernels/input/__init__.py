"""From raw channels to clean, calibrated microphones."""
