"""One module for each executable, whose node is wiring around a plain object.

The node's class is named after its module: sim_camera.py holds SimCameraNode.
"""
