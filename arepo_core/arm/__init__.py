"""How the arm answers commands, and how its poses and its driver are read."""
