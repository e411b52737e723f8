"""The passes that every graph goes through before it runs.

The checker has done the lifting: each stage is already a table over all rows, with integrals over the context's
rows alone. What is left is to share passes over the tokens, and to take out of each pair what belongs to one token.
"""
