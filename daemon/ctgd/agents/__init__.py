"""Workers: roles, one adapter for each agent CLI, and running one under its limits."""
