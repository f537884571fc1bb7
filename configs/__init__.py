"""The Hydra config groups of the `eqlayers` command."""
