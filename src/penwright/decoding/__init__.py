"""Decoding strategies, and the machinery that runs many searches in shared forward passes."""

from penwright.decoding import strategies as strategies
