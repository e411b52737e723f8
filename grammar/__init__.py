"""The grammar of dia. This folder is installed as the package `dia_grammar`."""
