"""Edge detection: edgels, segments, junctions and the scanline index."""
