surface:
  width: 0.96
  height: 0.64
  resolution: 0.04
  target_thickness: 0.03
  tolerance: 0.003
  mode: layer
spray:
  sigma: 0.08
  flow: 0.0008
nozzle:
  max_speed: 0.8
  max_acceleration: 4.0
  overtravel: 0.06
  standoff: 0.7
control:
  period: 0.24
