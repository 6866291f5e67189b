"""Built-in environments and the graph twins of Gymnasium's."""
