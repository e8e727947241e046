# The benchmark panel as rough ground under a pump of one speed, with 40 mm or more to lay.
surface:
  width: 1.6
  height: 1.6
  resolution: 0.05
  mode: layer
  target_thickness: 0.044
  min_thickness: 0.04
  tolerance: 0.02
  relief: 0.012
spray: {sigma: 0.1, flow: 0.0016}
nozzle: {max_speed: 0.8, max_acceleration: 4.0, overtravel: 0.05, standoff: 1.0}
camera: {input: stereo, noise: 0.001, position: [0.8, 0.8, 2.0], orientation: [1, 0, 0, 0]}
