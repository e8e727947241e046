# The planned path just ahead of the nozzle, in work_surface.
float32[2] position  # m, of the nozzle
float32[4] heading   # two unit vectors: along the lane, and towards the next lane
float32 stride       # samples of the guide to pass in a period when the action is zero
float32 shift_unit   # m by which a unit of action shifts the course
float32[] ahead      # m, x and y in turn of points one sample apart
float32 gain         # the command that gives a wanted velocity is gain * velocity + offset
float32[2] offset    # m/s
float32 height_unit  # m, of the heights in the agents' windows
float32 authority    # the share of the agents' action that is carried out
