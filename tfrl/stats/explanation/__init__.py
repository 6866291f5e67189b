"""Why an agent acted as it did: which inputs moved its decisions, and by what rule."""
