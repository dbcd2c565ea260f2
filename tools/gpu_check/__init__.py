"""`make gpu-check`: tests training on one GPU against the CPU's results, and times it beside a plain loop."""
