"""The fields of the signals that are more than one number."""
