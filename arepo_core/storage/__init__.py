"""Reading and writing files so that nothing is misread or lost."""
