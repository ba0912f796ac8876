"""A little traffic for every subject but RACH."""


def use_every_subject(service, tick):
    ue = {"cell_id": "every", "ue_id": "u", "rsrp_dbm": -90}
    uplink = {"device_id": "every", "time": 1.7e9 + 600 * tick, "fcnt": tick, "sf": 9}
    for path, body in {
        "/ta/observe": ue | {"ta_index": 12},
        "/ta/predict": ue,
        "/devices/uplinks": {"uplinks": [uplink]},
        "/repetition/select": {"sinr_db": [-9] * 12, "ce_mode": "B"},
    }.items():
        service.post(path, json=body).raise_for_status()
