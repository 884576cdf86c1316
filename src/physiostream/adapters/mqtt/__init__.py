"""The engine's two transports, and the client that feeds and watchers use."""
