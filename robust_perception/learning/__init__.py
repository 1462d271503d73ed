"""Fitting of all learned weights on path-traced scenes. Needs PyTorch; recognition and `train` do not use it."""
