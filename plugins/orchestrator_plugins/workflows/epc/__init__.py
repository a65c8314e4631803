"""The Evolutionary Population Curriculum (Long et al., 2020)."""
