"""Which nodes make up each graph, and how they are started, restarted and stopped."""
