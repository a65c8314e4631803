"""Deep Q-learning for teams: each agent by itself, or under one mixer."""
