"""Soft actor-critic for teams, with centralised or independent critics."""
