"""Behaving, collecting, training and evaluating. Nothing here opens a file."""
