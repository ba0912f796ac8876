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
      - series: slotcast_marked_streams{instance="1", kind="cell", mark="silent"}
        values: 0x30 3x30
      - series: slotcast_store_up{instance="1"}
        values: 1x30 0x30
      - series: slotcast_events_total{instance="1", type="device.overdue"}
        values: 4x50 5x10
      - series: slotcast_webhook_lag_seconds{instance="1"}
        values: 2x30 60+60x30
      - series: slotcast_mqtt_connected{instance="1"}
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
          - {labels: '{alertname="DevicesOverdue"}', value: 1}
          - {labels: '{alertname="WebhookBehind"}', value: 1}
          - {labels: '{alertname="BrokerAway"}', value: 1}
          - {labels: '{alertname="StoreAway"}', value: 1}
          - {labels: '{alertname="ForecastDrift"}', value: 1}
          - {labels: '{alertname="ReplicaDown"}', value: 1}

  # Trouble that no scrape catches in the act: a short congestion, and a store that flaps.
  - interval: 15s
    input_series:
      - series: slotcast_rach_congestion_probability{instance="1", cell_id="a"}
        values: 0.01x120
      - series: slotcast_events_total{instance="1", type="congestion.started"}
        values: 0x40 1x80
      - series: slotcast_store_up{instance="1"}
        values: 1x120
      - series: slotcast_store_outages_total{instance="1"}
        values: 0x40 1+1x8 9x70
      - series: slotcast_not_durable_answers_total{instance="1", kind="cell"}
        values: 0x40 5x80
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="CongestionStarted"}', value: 1}
          - {labels: '{alertname="StoreAway"}', value: 1}
          - {labels: '{alertname="AnswersNotDurable"}', value: 1}
      - expr: ALERTS
        eval_time: 25m
        exp_samples: []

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
