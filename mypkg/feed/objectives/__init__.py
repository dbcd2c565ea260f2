"""Turns windows of tokens into inputs and targets: causal, MLM, FIM, span corruption and UL2."""
