"""The live engine: commit, then acknowledge, then publish."""
