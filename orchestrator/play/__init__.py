"""Builds environments and policies from a config, plays them and measures their episodes."""
