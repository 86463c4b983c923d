"""Readers of the formats that other projects and people write."""
