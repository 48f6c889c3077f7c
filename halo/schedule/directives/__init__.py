"""What each directive does to a plan, and when it is refused. `halo.schedule.stage` is their public face."""
