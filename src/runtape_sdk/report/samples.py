"""What `sample` found."""

from rich.console import RenderableType

from runtape_sdk.engine.sampling import SampleSet
from runtape_sdk.report.terminal import bill_text, facts


def render_samples(samples: SampleSet) -> RenderableType:
    return facts(
        ("Step", f"{samples.span_id}, on {samples.model}"),
        *((f"{kind.count}/{len(samples.replies)}", kind.reply) for kind in samples.behaviours),
        ("Check", samples.check),
        ("True in", samples.rate),
        ("Stopped", samples.stopped),
        *(("Note", note) for note in samples.notes),
        ("Dry run, at most" if samples.dry_run else "Bill", bill_text(samples.bill)),
    )
