"""Between ROS messages and the plain values of arepo_core. Nothing here subscribes or publishes."""
