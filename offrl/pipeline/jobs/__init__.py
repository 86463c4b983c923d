"""Resumable, fingerprinted work, run on local processes or on Ray."""
