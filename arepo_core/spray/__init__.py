"""What the nozzle lays, where and when, and how good the layer is."""
