"""A fleet in trouble: a bad link, heavy load and a broken neighbour."""
