"""Networks as lists of stages, and the modules that plans and routes make of them."""
