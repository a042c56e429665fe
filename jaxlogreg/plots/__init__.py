"""Pictures of models. matplotlib is optional, and is imported by the first of them."""
