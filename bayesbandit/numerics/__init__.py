"""Random draws, special functions and quadrature: the only place that knows NumPy from JAX."""
