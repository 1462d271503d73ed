"""Image overlays and HTML reports."""
