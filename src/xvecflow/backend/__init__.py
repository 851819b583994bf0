"""From x-vectors to calibrated scores: PLDA, cosine, normalisation, calibration and fusion."""
