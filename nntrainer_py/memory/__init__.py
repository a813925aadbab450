"""Where each tensor lies in the arena: lifetimes, packing, the checker and reports."""
