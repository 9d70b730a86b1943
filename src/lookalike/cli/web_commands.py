"""lookalike label, serve"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lookalike.cli.app import Precision, Recall, Run, command, one_recall
from lookalike.cli.terminal import say, tell

Port = Annotated[int | None, Option(metavar="N", min=0, max=65535, help="The port to listen on.")]
LABEL_PORT, SERVE_PORT = 8231, 8000


@command
def label(
    photos: Annotated[
        str, Argument(metavar="PHOTOS", help="A folder, or a CSV that lists photos.")
    ],
    reading: dict[str, Any],
    machine: dict[str, Any],
    labels: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Where labels go.  [default: PHOTOS/labels.csv]"),
    ] = None,
    classes: Annotated[str | None, Option(metavar="LIST", help="Classes to start with.")] = None,
    features: Annotated[str | None, Option(metavar="NAME", help="As for train.")] = None,
    port: Port = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Label photos in your browser, starting with those that matter most."""
    import threading
    import webbrowser

    from lookalike.labelling.labeller import Labeller
    from lookalike.web import server
    from lookalike.web.labelling import labelling_app

    listener = server.bind(server.LOOPBACK, port, LABEL_PORT)
    machine["progress"] = None  # the page shows it
    labeller = Labeller(
        photos, labels, classes=classes or (), features=features, wait=False, **machine, **reading
    )
    app, url = labelling_app(labeller), server.url_of(listener)
    listener.listen()
    say(f"Labels are saved in {labeller.source.sheet.path}. Ctrl-C stops. Open {url}", flush=True)
    if not no_browser:  # some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    server.run(app, listener)


@command
def serve(
    run: Run,
    machine: dict[str, Any],
    host: Annotated[
        str, Option("--host", metavar="HOST", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Port = SERVE_PORT,
    precision: Precision = None,
    recall: Recall = None,
) -> None:
    """Answer POST /predict over HTTP, with a page to try it on."""
    from lookalike.api.models import load
    from lookalike.web import server
    from lookalike.web.serving import serving_app

    listener, model = server.bind(host, port, SERVE_PORT), load(run, **machine)
    app = serving_app(model, rule := model.rule(precision, one_recall(recall)))
    listener.listen()
    if rule:
        tell(rule.summary)
    say(f"Ctrl-C stops. Listening on {server.url_of(listener)}", flush=True)
    server.run(app, listener)
