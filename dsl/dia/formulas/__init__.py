"""Source as mathematics, in TeX."""
