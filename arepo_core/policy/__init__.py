"""AREPO itself: the agents' input, networks and losses, and the linker that joins them."""
