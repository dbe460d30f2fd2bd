"""Reports and events as lines of text, JSON or CSV."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from nvlinkmon.common.documents import with_kind
from nvlinkmon.common.text import UNKNOWN, csv_lines, gigabytes, printable, share, timestamp
from nvlinkmon.hardware.model import RX, TX, Link
from nvlinkmon.health.events import Event
from nvlinkmon.tracker.snapshot import Flow, GpuReport, RateReport, silence

_KNOWN_RATES = "tx %6.2f GB/s %5.1f%%  rx %6.2f GB/s %5.1f%%"
_CSV_COLUMNS = (
    *("time", "elapsed_seconds", "source", "gpu", "uuid", "name", "up", "link", "state"),
    *("links_up", "links_expected", "tx_bytes_per_second", "rx_bytes_per_second"),
    *("capacity_bytes_per_second", "pcie_tx_bytes_per_second", "pcie_rx_bytes_per_second"),
    "errors",
)


@dataclass(frozen=True)
class TextLines:
    source: str
    verbose: bool = False
    header = ""

    def report(self, report: RateReport) -> str:
        start = self._start(report.wall)
        lines = []
        for gpu_report in report.gpus:
            gpu, wiring = gpu_report.gpu, gpu_report.wiring
            before, after = _frame(gpu.index, wiring.links_up, wiring.expected, gpu_report.pcie)
            line = f"{start}{before}{_rates(gpu_report.total, wiring.capacity)}{after}"
            if self.verbose:
                line += printable(f"  {gpu.name or UNKNOWN}  {gpu.uuid or UNKNOWN}")
            if gpu_report.lost:
                line += f"  {printable(silence(gpu_report.lost, gpu_report.stalled))}"
            lines.append(f"{line}\n")
            if self.verbose:
                lines += (
                    f"{start}gpu={gpu.index:<2} link={link.number:<7} {_rates(flow, link.capacity)}"
                    f"  {link.state.value:<8}  to {_far_end(link)}"
                    f"  errors {_totals(errors) or UNKNOWN}\n"
                    for link, flow, errors in _links(gpu_report)
                )
        return "".join(lines)

    def event(self, event: Event) -> str:
        gpu = f"gpu={event.gpu.index:<2} " if event.gpu else ""
        link = "" if event.link is None else f"link={event.link:<7} "
        what = f"{event.level.value.upper()} {event.code}: {printable(event.message)}"
        return f"{self._start(event.wall)}{gpu}{link}{what}\n"

    def _start(self, wall: float) -> str:
        return timestamp(wall) + (" " if self.source == "nvml" else f" [{self.source}] ")


@dataclass(frozen=True)
class JsonLines:
    source: str
    header = ""

    def report(self, report: RateReport) -> str:
        gpus = [
            {
                "index": gpu_report.gpu.index,
                "uuid": gpu_report.gpu.uuid,
                "name": gpu_report.gpu.name,
                "up": _up(gpu_report),
                "links_expected": gpu_report.wiring.expected,
                **_flow(gpu_report.total),
                "capacity_bytes_per_second": gpu_report.wiring.capacity,
                "pcie": _flow(gpu_report.pcie),
                "links": [
                    {
                        "link": link.number,
                        "state": link.state.value,
                        **_flow(flow),
                        "capacity_bytes_per_second": link.capacity,
                        "errors": errors or None,
                    }
                    for link, flow, errors in _links(gpu_report)
                ],
            }
            for gpu_report in report.gpus
        ]
        return self._line("sample", report.wall, elapsed_seconds=_elapsed(report), gpus=gpus)

    def event(self, event: Event) -> str:
        return self._line(
            "event",
            event.wall,
            event=event.code,
            severity=event.level.value,
            gpu=event.gpu.index if event.gpu else None,
            uuid=event.gpu.uuid if event.gpu else None,
            link=event.link,
            message=event.message,
            **event.details,
        )

    def _line(self, kind: str, wall: float, **fields: Any) -> str:
        head = with_kind(kind, {"time": timestamp(wall), "source": self.source})
        return json.dumps(head | fields, check_circular=False) + "\n"


@dataclass(frozen=True)
class CsvLines:
    """Events do not fit the columns, so they are formatted as text, for stderr."""

    source: str
    verbose: bool = False
    header = csv_lines([_CSV_COLUMNS])

    def report(self, report: RateReport) -> str:
        rows: list[tuple[object, ...]] = []
        when = (timestamp(report.wall), _elapsed(report), self.source)
        for gpu_report in report.gpus:
            gpu, wiring = gpu_report.gpu, gpu_report.wiring
            start = (*when, gpu.index, gpu.uuid, gpu.name, _up(gpu_report))
            counts = (wiring.links_up, wiring.expected)
            rates = (*_rounded(gpu_report.total), wiring.capacity, *_rounded(gpu_report.pcie))
            rows.append((*start, None, None, *counts, *rates, None))
            for link, flow, errors in _links(gpu_report) if self.verbose else ():
                rates = (*_rounded(flow), link.capacity, None, None)
                rows.append(
                    (*start, link.number, link.state.value, None, None, *rates, _totals(errors))
                )
        return csv_lines(rows)

    def event(self, event: Event) -> str:
        return TextLines(self.source).event(event)


Lines = TextLines | JsonLines | CsvLines


def _up(report: GpuReport) -> bool | None:
    return None if report.stalled else not report.lost


def _links(report: GpuReport) -> Iterator[tuple[Link, Flow, dict[str, int]]]:
    errors: dict[int, dict[str, int]] = defaultdict(dict)
    for (number, name), total in report.errors.items():
        errors[number][name] = total
    rate = report.rates.get
    for link in report.wiring.links:
        yield link, Flow(rate((link.number, TX)), rate((link.number, RX))), errors[link.number]


@lru_cache(maxsize=256)
def _frame(index: int, up: int | None, expected: int | None, pcie: Flow) -> tuple[str, str]:
    """The text before and after a GPU's rates. At a short interval, many lines share it."""
    count = UNKNOWN if up is None else up
    links = f"{count}/{expected}" if expected else count
    return (
        f"gpu={index:<2} links={links:<6} ",
        f"  pcie tx {gigabytes(pcie.tx):>6} GB/s  rx {gigabytes(pcie.rx):>6} GB/s",
    )


def _rates(flow: Flow, capacity: float | None) -> str:
    tx, rx = flow
    if tx is not None and rx is not None and capacity:  # this shortcut is three times as fast
        return _KNOWN_RATES % (tx / 1e9, 100 * tx / capacity, rx / 1e9, 100 * rx / capacity)
    return (
        f"tx {gigabytes(flow.tx):>6} GB/s {share(flow.tx, capacity):>6}  "
        f"rx {gigabytes(flow.rx):>6} GB/s {share(flow.rx, capacity):>6}"
    )


def _far_end(link: Link) -> str:
    return printable(link.remote_name) or UNKNOWN


def _totals(errors: dict[str, int]) -> str:
    return " ".join(f"{printable(name)}={total}" for name, total in errors.items())


def _rounded(flow: Flow) -> tuple[int | None, int | None]:
    tx, rx = flow
    return None if tx is None else round(tx), None if rx is None else round(rx)


def _flow(flow: Flow) -> dict[str, int | None]:
    tx, rx = _rounded(flow)
    return {"tx_bytes_per_second": tx, "rx_bytes_per_second": rx}


def _elapsed(report: RateReport) -> float:
    return round(report.seconds, 7)
