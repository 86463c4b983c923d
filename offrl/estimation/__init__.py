"""Judging policies from logs alone."""
