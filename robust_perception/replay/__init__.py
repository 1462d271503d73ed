"""Bag reading and writing without ROS: replay as a regression test, and the calibration check of a workcell."""
