"""Rate control: byte budgets, size prediction and the search for each layer's noise level."""
