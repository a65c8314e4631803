"""What the built-in learners share: options, the life of a learner, critics, and reading format 1."""
