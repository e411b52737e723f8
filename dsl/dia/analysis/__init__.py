"""The estimates: a map's stability in W₁, and its consistency with the continuity equation."""
