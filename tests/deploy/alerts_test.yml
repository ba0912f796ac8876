rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 15s

tests:
  # Healthy for 30 minutes, and then everything goes wrong.
  - interval: 1m
    input_series:
      - series: slotcast_rach_congestion_probability{instance="1", cell_id="a"}
        values: 0.49x30 0.9x30
      - series: slotcast_rach_congestion_probability{instance="2", cell_id="a"}
        values: 0.49x30 0.8x30
      - series: slotcast_rach_cells{instance="1", status="stale"}
        values: 0x30 3x30
      - series: slotcast_store_up{instance="1"}
        values: 1x30 0x30
      - series: up{job="slotcast", instance="2"}
        values: 1x30 0x30
      - series: slotcast_rach_squared_error_total{forecaster="model"}
        values: 0+1x30 31+5x30
      - series: slotcast_rach_squared_error_total{forecaster="persistence"}
        values: 0+2x60
      - series: slotcast_rach_scored_updates_total
        values: 0+1000x60
    promql_expr_test:
      - expr: ALERTS
        eval_time: 29m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 58m
        exp_samples:
          - {labels: '{alertname="CellCongested"}', value: 1}
          - {labels: '{alertname="FeedStale"}', value: 1}
          - {labels: '{alertname="StoreAway"}', value: 1}
          - {labels: '{alertname="ForecastDrift"}', value: 1}
          - {labels: '{alertname="ReplicaDown"}', value: 1}

  # Idle cells: persistence is exact, and the model's tiny error is no drift.
  - interval: 1m
    input_series:
      - series: slotcast_rach_squared_error_total{forecaster="model"}
        values: 0+0.001x60
      - series: slotcast_rach_squared_error_total{forecaster="persistence"}
        values: 0x60
      - series: slotcast_rach_scored_updates_total
        values: 0+1000x60
    promql_expr_test:
      - expr: ALERTS
        eval_time: 58m
        exp_samples: []
