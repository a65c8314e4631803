"""Cross-play: saved teams meet each other on the same start states."""
