"""The part of a worker that claims tasks, runs them and writes their outcomes."""
