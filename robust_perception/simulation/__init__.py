"""Simulated bins of parts with exact ground truth, for the demo, the tests and calibration."""
