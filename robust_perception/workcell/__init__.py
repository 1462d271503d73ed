"""Robot workcell logic around the recogniser. The node and `replay` share it, and it imports nothing from ROS."""
