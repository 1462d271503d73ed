"""Least squares, robust estimators, residual blocks and the pose refiner."""
