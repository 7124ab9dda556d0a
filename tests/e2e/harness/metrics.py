"""A scrape, read by Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families


class Metrics:
    def __init__(self, text: str) -> None:
        self.text = text
        self.families = list(text_string_to_metric_families(text))
        # The parser appends _total to counters, but dashboards query the names on the wire.
        untyped = "\n".join(line for line in text.split("\n") if not line.startswith("#"))
        self.samples = [s for f in text_string_to_metric_families(untyped) for s in f.samples]

    def values(self, name: str, /, **labels: str) -> list[float]:
        """The value of each series of that name which has at least those labels."""
        named = (sample for sample in self.samples if sample.name == name)
        return [sample.value for sample in named if labels.items() <= sample.labels.items()]

    def value(self, name: str, /, **labels: str) -> float:
        """The value of the only such series."""
        values = self.values(name, **labels)
        assert len(values) == 1, f"{len(values)} series match {name} {labels}:\n{self.text}"
        return values[0]
