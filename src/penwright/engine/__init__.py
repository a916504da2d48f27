"""Runs transformers models for decoding. No other package uses transformers' internals."""
