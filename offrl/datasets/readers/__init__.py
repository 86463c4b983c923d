"""A reader for each format that other projects and people write."""
