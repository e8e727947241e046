"""A job from its scan to its verdict. Everything here takes the time as an argument."""
