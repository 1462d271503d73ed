"""Camera views: rectification, noise and scale validation."""
