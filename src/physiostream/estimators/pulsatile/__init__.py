"""Pulses and the hidden drive of a hormone that is secreted in bursts, such as leptin or cortisol."""
