"""The automatic scheduler against other ways to schedule on the same back end, and what scheduling costs."""
