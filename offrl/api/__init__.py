"""The functions that `import offrl` gives: they check arguments, and call what the stages call."""
