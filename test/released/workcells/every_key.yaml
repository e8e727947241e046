version: 1
surface:
  width: 2.4
  height: 2.0
  resolution: 0.04
  target_thickness: 0.06
  tolerance: 6e-3
  mode: layer
  openings:
    - {x: 0.8, y: 0.6, width: 0.7, height: 0.5}
spray: {sigma: 0.12, flow: 0.0018, rebound: 0.12, valve_delay: 0.2}
nozzle: {max_speed: 0.7, max_acceleration: 3.0, overtravel: 0.08, standoff: 1.1, max_tilt: 0.2}
control: {period: 0.2}
camera:
  input: depth
  noise: 0.0015
  height_range: [-0.08, 0.25]
  position: [1.2, 0.9, 2.6]
  orientation: [0.9962, 0, 0, 0.0872]
  rectified: false
  baseline: 0.12
  border: 0.3
  max_drift: 0.02
  topics:
    left: /rig/left/image_raw
    right: /rig/right/image_raw
    depth: /rig/depth/image_rect_raw
    left_info: /rig/left/info
    right_info: /rig/right/info
    depth_info: /rig/depth/info
arm: {interface: moveit_servo, command_frame: base_link, servo_node: /arm/servo, use_sim_time: true}
