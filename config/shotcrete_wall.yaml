# An example: a wet-mix lining on rough rock, with y pointing up. Measure your own cell.
surface:
  width: 4.0
  height: 2.5
  resolution: 0.1
  min_thickness: 0.075  # at least 75 mm over the rock,
  target_thickness: 0.1  # and the pockets filled up to this level; or say `mode: layer`
  tolerance: 0.02
  relief: 0.03  # rms of the rock, for simulated jobs
spray: {sigma: 0.17, flow: 0.0022, min_flow: 0.00055, rebound: 0.15}  # 8 and 2 m^3/h
nozzle: {max_speed: 0.5, max_acceleration: 1.5, overtravel: 0.1, standoff: 1.2}
control: {period: 0.25}
camera:
  input: stereo
  noise: 0.002
  position: [2.0, 1.25, 4.0]
  orientation: [1, 0, 0, 0]
arm: {interface: twist}
