"""Holds the camera, the meter and the commanded volume against each other, all through a job.

None of it uses the filter, which is built to explain away whatever does not fit its model.
"""
