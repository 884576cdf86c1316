"""Real-time physiological monitoring: samples in over MQTT, readings and alerts out."""
