# An example: a 100 mm wet-mix lining at 8 m^3/h, with y pointing up. Measure your own cell.
surface: {width: 4.0, height: 2.5, resolution: 0.1, target_thickness: 0.1, tolerance: 0.01}
spray: {sigma: 0.17, flow: 0.0022, rebound: 0.15}
nozzle: {max_speed: 0.5, max_acceleration: 1.5, overtravel: 0.1, standoff: 1.2}
control: {period: 0.25}
camera:
  input: stereo
  noise: 0.002
  position: [2.0, 1.25, 4.0]
  orientation: [1, 0, 0, 0]
arm: {interface: twist}
