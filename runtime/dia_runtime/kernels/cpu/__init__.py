"""The schedule on a processor: phases, threads, and the compiler."""
