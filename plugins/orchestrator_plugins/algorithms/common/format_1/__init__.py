"""Turns what the built-in learners stored in format 1 into format 2, on loading. No file is rewritten."""
