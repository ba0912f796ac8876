"""Base stations' logs, written from counts in the shapes that their sources print."""

from datetime import UTC, datetime

START_S = 1_773_568_800  # 2026-03-15T10:00:00Z
BANNER = "{stamp} [ENB    ] [I] Built in Release mode using 23.04.0.\n"
_RACH = "RACH:  tti={tti}, cc=0, pci={cell}, preamble={preamble}, offset=9, temp_crnti=0x54\n"

# What is written for an occasion, and for each detection in it; `{each}` joins those.
SHAPES = {
    "srsran-4g": (
        "{each}{stamp} [PHY0   ] [I] [{tti:5}] PHICH: rnti=0x46, hi=0, I_lowest=1\n",
        "{stamp} [PHY    ] [I] [{late_tti:5}] PRACH: cc={cell}, {index}/{count}, "
        "preamble={preamble}, offset=8.6 us, peak2avg=317.7, max_offset=30.0 us\n",
    ),
    "srsran-4g-old": (
        "{each}",
        "{clock} [PHY0] Info    [{tti:05}] PRACH: {index}/{count}, preamble={preamble}, "
        "offset=8.6 us, peak2avg=317.7, max_offset=30.0 us\n",
    ),
    "srsran-4g-mac": ("{each}", "{stamp} [MAC    ] [I] [{tti:5}] " + _RACH),
    "srsran-4g-console": ("{each}User 0x54 connected\n", _RACH),
    "ocudu-phy": (
        "{stamp} [PHY     ] [I] [{frame:5}.{slot}] PRACH: rsi=1 rssi=-8.2dB "
        "detected_preambles=[{each}] t=130.9us\n",
        "{{idx={preamble} ta=0.00us detection_metric=1.8 power_dB=-13.28}} ",
    ),
    "ocudu-scheduler": (
        "{stamp} [SCHED   ] [I] [{frame:5}.{slot}] Processed slot events pci={cell}: {each}\n",
        "prach(ra-rnti=0x10b preamble={preamble} tc-rnti=0x4604), ",
    ),
    "ocudu-scheduler-debug": (
        "{stamp} [SCHED   ] [D] [{frame:5}.{slot}] Processed slot events pci={cell}:\n"
        "- RACH ind: slot_rx={frame}.{slot} PRACHs: 0: preamble=1 tc-rnti=0x4601\n{each}",
        "- PRACH: slot={frame}.{slot} preamble={preamble} msgb-rnti=0x470b temp_crnti=0x4601\n",
    ),
    "amarisoft": (
        "{each}",
        "{clock:.12} [PHY] UL    - {cell:02}    - {frame:4}.{slot} PRACH: "
        "sequence_index={preamble} ta=6 prb=7:12 symb=2:12 snr=16.6\n",
    ),
    "table": ("{each}", "{stamp}Z,{cell},{preamble}\n"),
}
TABLE_HEADER = "time,pci,preamble\n"


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")


def log_text(
    counts, shapes=("srsran-4g",), slot_ms=10, first=0, start_s=START_S, pace=1, cells=(1,)
):
    """`counts` are from occasion `first` on. The clock runs `pace` times as fast as the radio."""
    lines = []
    for occasion, count in enumerate(counts, first):
        air_ms = round(occasion * slot_ms) + 1
        now = stamp(start_s + air_ms * pace / 1000)
        fields = {"stamp": now, "clock": now[11:], "count": count, "tti": air_ms % 10240}
        fields |= {"frame": air_ms // 10 % 1024, "slot": air_ms % 10 * 2 + 1}
        fields["late_tti"] = (air_ms + (occasion % 3 > 0)) % 10240
        for cell in cells if count else ():
            for whole, one in map(SHAPES.get, shapes):
                each = (one.format(**fields, cell=cell, index=n, preamble=n) for n in range(count))
                lines.append(whole.format(**fields, cell=cell, each="".join(each)))
    return "".join(lines)


def metrics_text(totals, period_s=1, cells=(1,), start_s=START_S):
    """A total of None is a report that is missing."""
    names = [f"Scheduler cell pci={cell} metrics" for cell in cells] or ["Cell Scheduler Metrics"]
    return "".join(
        f"{stamp(start_s + (index + 1) * period_s + index % 3 * 0.002)} [METRICS ] {name}: "
        f"total_dl_brate=1kbps nof_prach_preambles={total} msg3_ok=106 msg3_nok=21\n"
        for index, total in enumerate(totals)
        for name in names
        if total is not None
    )
