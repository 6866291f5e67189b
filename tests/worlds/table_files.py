"""A small table, and how a table that was read looks as text."""

PLAIN = "size,colour,kind\n1.5,red,é\n-1200.25,blue,b\n,red,é\n4,blue,b\n"


def summary(table):
    """Each column's name and cells, with the label last."""
    return [(x.name, [x.text(value) for value in x.values]) for x in (*table.features, table.label)]
