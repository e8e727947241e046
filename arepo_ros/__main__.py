"""`python -m arepo_ros EXECUTABLE --ros-args ...` runs one node without `ros2 run`."""

import sys

from arepo_ros.launching.process import run_node

sys.exit(run_node(sys.argv[1]))
