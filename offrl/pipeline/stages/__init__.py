"""A module for each DVC stage, which also holds its job's body."""
