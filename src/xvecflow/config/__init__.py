"""The settings, their presets and their validation."""
