"""This package holds the subcommands of `train`, one module for each model.

Each module only declares its options. `offline.training` does the fitting, and `cli.train_common` saves the result.
"""
