"""Pretrained speech encoders, such as Whisper's or WavLM, in front of any network."""
