"""Tokenizers, token stores, and the token files of other tools."""
