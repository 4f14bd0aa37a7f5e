"""How like their sources synthetic workloads are: for each cluster of each trace, the worst of many seeds.

python benchmarks/workload_fidelity.py KTH-SP2.swf itp.tar.gz
"""

import argparse
from pathlib import Path
from statistics import median

from gpulens_planner.workload.fidelity import Fidelity, fidelity
from gpulens_planner.workload.reading import read_workload
from gpulens_planner.workload.synthesis import synthesize

HEADER = (
    *("Source", "Jobs", "KS: run time", "size", "between arrivals", "Load off by", "Rows copied"),
    *("Daily cycle", "Burstiness", "Size and run time"),
)


def row(name: str, reports: list[Fidelity]) -> list[str]:
    source = reports[0].source
    link = median(each.synthetic.size_run_correlation or 0 for each in reports)
    return [
        name,
        f"{source.jobs:,}",
        *(f"{max(each.ks[figure] for each in reports):.3f}" for figure in reports[0].ks),
        f"{max(abs((each.load_ratio or 0) - 1) for each in reports):.1%}",
        str(max(each.copied_rows for each in reports)),
        f"{median(each.daily_cycle_correlation or 0 for each in reports):.2f}",
        f"{source.burstiness:.1f} → {median(each.synthetic.burstiness for each in reports):.1f}",
        f"{source.size_run_correlation or 0:.2f} → {link:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--seeds", type=int, default=30)
    args = parser.parse_args()
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    for trace in args.traces:
        whole = read_workload(trace)
        sources = {name: whole.of_cluster(name) for name in whole.clusters()} or {Path(trace).stem: whole}
        for name, source in sources.items():
            reports = [fidelity(source, synthesize(source, seed)) for seed in range(args.seeds)]
            print("|", " | ".join(row(name, reports)), "|", flush=True)


if __name__ == "__main__":
    main()
