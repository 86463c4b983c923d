"""The buffer format, and logs read into it."""
