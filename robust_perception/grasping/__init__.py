"""Collision-free grasps for detected parts."""
