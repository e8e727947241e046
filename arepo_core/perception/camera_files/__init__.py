"""Reading calibrations and images from the files that users bring."""
