"""`inspect`, the HTML report, the data card, and the views of tokenizers, mixes, schedules and searches."""
