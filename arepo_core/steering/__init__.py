"""One period of spraying: update the estimate, move along the guide, set the course."""
