"""A job's report: its figures, its page and its exports."""
