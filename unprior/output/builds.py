"""What `augment` prints."""

from typing import TYPE_CHECKING

from unprior.output.printing import print_table, print_title
from unprior.output.tabulating import printable

if TYPE_CHECKING:
    from unprior.flows.augment import Report


def print_report(report: "Report") -> None:
    print_title(f"Dataset {report.dataset}", report.note)
    print_table(
        ("stage", "status", "version", "seconds"),
        [(name, stage.status, stage.version, stage.seconds) for name, stage in report.stages.items()],
    )
    reasons = [f"{name}: {stage.why}" for name, stage in report.stages.items() if stage.why]
    if reasons:
        print("", *map(printable, reasons), sep="\n")
    rows = report.samples.rows([name for name, stage in report.stages.items() if stage.version])
    rows += [(f"added by {stage}", count) for stage, count in report.added.items()]
    if rows:
        print()
        print_table(("samples", "count"), rows)
