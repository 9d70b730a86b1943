"""What the report adds to a run, imports included, and how long `stress` takes.

python -m benchmarks.report [--backbone]
"""

import json
import sys

from benchmarks.harness import data, table, timed, timed_process

BACKBONE = "dinov2-small"


def measure(source, features):
    """Runs in a new process, so that the report pays for its imports and its templates."""
    import lookalike as lk

    dataset = lk.load_dataset(source)
    if features == BACKBONE:  # a stress test's time is linear in its images, so a sixth will do
        dataset = dataset.take(slice(None, None, 6))
    result = lk.train(dataset, features=features, classifier="softmax", save=False)

    def report():
        from lookalike.report import render_report

        return render_report(result, result.model.workers)

    report_seconds, page = timed(report)
    stress_seconds, measured = timed(lambda: lk.stress(result.model, result.dataset))
    return report_seconds, len(page.encode()) / 1e6, measured.count, stress_seconds


def main():
    cases = [("digits", "digits", "pixels"), ("CIFAR-10", data("cifar-10-batches-bin"), "pixels")]
    if "--backbone" in sys.argv:
        cases = [("50 flowers", data("flowers"), BACKBONE)]
    row = table("data", "features", "report", "size", "images stressed", "stress")
    for name, source, features in cases:
        output = timed_process("-m", "benchmarks.report", "--one", source, features)[2]
        report, size, count, stress = json.loads(output)
        row(name, features, f"{report:.2f} s", f"{size:.1f} MB", f"{count:,}", f"{stress:.1f} s")


if __name__ == "__main__":
    if "--one" in sys.argv:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main()
