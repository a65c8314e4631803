"""A simulation of the two-racket Tennis task of Unity ML-Agents."""
