"""Readers and writers of CAD files, calibrations, images and settings."""
