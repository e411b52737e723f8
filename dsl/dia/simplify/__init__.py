"""From graph to graph, by the laws."""
