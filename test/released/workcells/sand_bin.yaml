# An example: sand sprinkled into a laboratory bin under a depth camera. Measure your own cell.
surface: {width: 1.0, height: 0.8, resolution: 0.025, target_thickness: 0.02, tolerance: 0.002}
spray: {sigma: 0.05, flow: 0.00006, rebound: 0.0}
nozzle: {max_speed: 0.4, max_acceleration: 2.0, overtravel: 0.025, standoff: 0.3}
control: {period: 0.25}
camera:
  input: depth
  noise: 0.0005
  position: [0.5, 0.4, 1.2]
  orientation: [1, 0, 0, 0]
arm: {interface: twist}
