"""`inspect`, the HTML report, the views of tokenizers, mixes and schedules, and the smoothing of curves."""
