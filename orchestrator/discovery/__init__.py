"""Finds plugins, and judges which algorithms fit a task."""
