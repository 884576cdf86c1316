"""Offline fitting: from a user's file to a model file and its held-out figures."""
