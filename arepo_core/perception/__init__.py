"""From a sensor's frames to heightmaps, with NaN wherever the surface was not seen.

Each kind of sensor has a folder, as `stereo` and `depth` do, with a subclass of
`grid.mapper.Mapper` that `sensors.make_mapper` chooses. `grid` holds what all sensors share,
`drift` notices a camera that has moved, and `pipeline` joins them for a stream of frames.
"""
