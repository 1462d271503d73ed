"""Calibration of a workcell, and its check, from parts that are measured at several robot poses."""
