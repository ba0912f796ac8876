"""What drive logs call their columns, and the units and codes in them."""

from models.files.tables import Column, Layout
from models.timing_advance import units

# Together these name a cell: a cell's number may be unique only in its network, area or site.
CELL_PARTS = ("mcc", "mnc", "lac", "tac", "node", "cell")
COLUMNS = (
    Column("ta", "number", ("ta_index", "timing_advance")),
    Column(
        "rsrp",
        "number",
        ("rsrp_dbm", "signal"),
        plausible=(units.MIN_RSRP_DBM, 127),
        unavailable=(*units.UNAVAILABLE, 255),
    ),
    Column("time", "time", ("measured_at",), required=False),
    Column("cell", "text", ("cell_id", "eci", "nci", "cid"), required=False),
    Column("ue", "text", ("ue_id", "device", "device_id", "imei"), required=False),
    Column("radio", "text", ("act", "rat", "net_type", "network_type"), required=False),
    Column("node", "text", ("enb", "enb_id", "enodeb", "gnb", "gnb_id"), required=False),
    Column("serving", "text", ("serving_cell", "registered"), required=False),
    Column("neighbour", "text", ("neighboring",), required=False),
    *(Column(name, "text", required=False) for name in CELL_PARTS[:4]),
)

_SURVEY = {"time": ("deviceTime",), "ue": ("deviceSerialNumber",)}
_SURVEY_NR = Layout("Network Survey", ("deviceTime", "nci"), _SURVEY | {"rsrp": ("ssRsrp",)})
LAYOUTS = (
    Layout(
        "G-NetTrack",
        ("NetworkTech", "Level"),
        {"rsrp": ("Level",), "radio": ("NetworkTech",), "cell": ("CellID",), "mnc": ("Operator",)},
    ),
    Layout(
        "Tower Collector",
        ("net_type", "measured_at", "dbm"),
        {"rsrp": ("rsrp", "ss_rsrp", "csi_rsrp", "dbm")},
    ),
    _SURVEY_NR,
    Layout("Network Survey", ("deviceTime", "eci"), _SURVEY),
)
IN_MICROSECONDS = (_SURVEY_NR,)  # it passes on Android's figure for NR

# Radios whose TA has LTE's or NR's steps: by name, or by Android's code. Under the header `act`,
# a code is that of TS 27.007.
RADIO_NAMES = r"(?i)^$|lte|nr|nb|cat|emtc|e-?utra|4g|5g"
ANDROID_CODES, ACT_CODES = ("13", "19", "20"), ("7", "9", "10", "11", "12", "13")

RSRP_OFFSETS_DB = {"dbm": 0, "index": -140, "nr-index": -156}  # to the top of an index's dB
