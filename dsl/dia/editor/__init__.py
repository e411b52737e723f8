"""The language server. `protocol`, `server` and `positions` speak to the editor; the rest work on spans."""
