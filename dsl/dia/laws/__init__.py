"""Verdicts on laws: proved by a normal form, or else tested on seeded states, or refuted by one."""
