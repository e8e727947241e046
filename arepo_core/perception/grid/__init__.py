"""What all sensors share: the patches that they measure, and telling dust from surface."""
