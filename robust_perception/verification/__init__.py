"""Refinement and verification of detected instances."""
