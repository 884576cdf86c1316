"""The subcommands of `train`, one module for each model."""
