"""The language, one point at a time, from its definitions. It shares only the parser with the compiler."""
