"""Connected sessions: the user's own agents, as their hooks report them."""
