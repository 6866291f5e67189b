"""The axes of a GIF's value plane."""

from matplotlib.figure import Figure

from tfrl.stats.pictures.gif import _label_plane
from tfrl.stats.pictures.heatmaps import Axis


def test_categories_are_named_at_the_middle_of_their_cells():
    plane = Figure().subplots()
    _label_plane(plane, Axis("day", -0.5, 1.5, ("Monday", "Wednesday")), None)
    assert plane.get_xticks().tolist() == [0, 1] and not len(plane.get_yticks())
    assert [each.get_text() for each in plane.get_xticklabels()] == ["Monday", "Wednes"]
