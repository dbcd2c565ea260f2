"""`inspect`, the HTML report, and the views of tokenizers, mixes and schedules."""
