"""Tracking of instances between frames."""
