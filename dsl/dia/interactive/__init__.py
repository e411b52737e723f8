"""What the REPL and the notebook share. Nothing here prints."""
