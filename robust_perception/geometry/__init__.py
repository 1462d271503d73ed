"""Poses, cameras, parts and their symmetries."""
