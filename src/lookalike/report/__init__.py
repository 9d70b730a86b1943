"""Pages and pictures for people. Nothing here measures anything: it shows what was measured.

A page is one file with no script in it. Plots are inline SVG and pictures are data URIs, so the
browser draws every name as text and has nothing to fetch.
"""

from lookalike.report.neighbors_picture import save_neighbors_picture
from lookalike.report.pages import render_inspection, render_report, render_stress
