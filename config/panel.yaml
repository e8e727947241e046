# The benchmark panel. docs/workcell.md explains every key. Units are SI.
surface: {width: 1.6, height: 1.6, resolution: 0.05, target_thickness: 0.05, tolerance: 0.005}
spray: {sigma: 0.1, flow: 0.0016, min_flow: 0.0004, rebound: 0.0}
nozzle: {max_speed: 0.8, max_acceleration: 4.0, overtravel: 0.05, standoff: 1.0}
control: {period: 0.25}
camera:
  input: stereo
  noise: 0.001
  height_range: [-0.05, 0.15]
  position: [0.8, 0.8, 2.0]
  orientation: [1, 0, 0, 0]
arm: {interface: twist}
