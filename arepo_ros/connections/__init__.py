"""A node's connections to the outside: the arm, the camera, TF and a training simulator."""
