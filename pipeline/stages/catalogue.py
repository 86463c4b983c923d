"""The stages of dvc.yaml. It imports nothing, so that the command line can list them at once."""

# Each stage's function, and the sections of params.yaml that its names come from.
STAGES: dict[str, tuple[str, tuple[str, ...]]] = {
    "behave": ("behave.run", ("behaviors",)),
    "collect": ("collect.run", ("datasets",)),
    "mix": ("collect.run_mixture", ("mixtures",)),
    "train": ("train.run", ("datasets", "agents")),
    "evaluate": ("evaluate.run", ("datasets", "agents")),
    "evaluate_behavior": ("evaluate.run_behavior", ("behaviors",)),
    "report": ("report.run", ()),
    "publish": ("publish.run", ()),
}
