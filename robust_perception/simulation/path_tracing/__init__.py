"""Path-traced scenes of generated parts, on which the learned parameters are fitted."""
