"""The body of each kind of job: settings and inputs in, files and checkpoints out."""
