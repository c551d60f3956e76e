"""The Python half of `optape test`: it loads a kernel and its reference, and runs them."""
