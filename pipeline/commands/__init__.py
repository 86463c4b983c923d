"""The commands that users run by hand, beside the pipeline."""
