"""Rendering of meshes: depth buffers, visible edges and shaded images."""
