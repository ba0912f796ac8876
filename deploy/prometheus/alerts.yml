groups:
  - name: slotcast
    rules:
      - alert: CellCongested
        expr: max by (cell_id) (slotcast_rach_congestion_probability) >= 0.5
        labels: {severity: warning}
        annotations:
          summary: "Cell {{ $labels.cell_id }} is congested, or about to be"

      # A counter, so that an episode that falls between two scrapes is seen too.
      - alert: CongestionStarted
        expr: sum(increase(slotcast_events_total{type="congestion.started"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Cells were flagged in the last 5 minutes; GET /events?type=congestion.started"

      - alert: FeedStale
        expr: max(slotcast_marked_streams{kind="cell", mark="silent"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} cells have stopped reporting; GET /cells?status=stale lists them"

      # On new ones, because a large fleet always has some that are overdue.
      - alert: DevicesOverdue
        expr: sum(increase(slotcast_events_total{type="device.overdue"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Devices became overdue in the last 15 minutes; GET /devices?overdue=true"

      - alert: StoreAway
        expr: >-
          avg_over_time(slotcast_store_up[2m]) < 0.9
          or increase(slotcast_store_outages_total[5m]) >= 3
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost its store, or keeps losing it"

      - alert: AnswersNotDurable
        expr: sum by (instance) (increase(slotcast_not_durable_answers_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gave answers that its store had not confirmed"

      - alert: WebhookBehind
        expr: max(slotcast_webhook_lag_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "Events have waited over 5 minutes for the webhook's receiver"

      - alert: BrokerAway
        expr: avg_over_time(slotcast_mqtt_connected[5m]) < 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not connected to the MQTT broker"

      # The floor, an RMS error of 1% of the preambles, keeps idle cells from raising it.
      - alert: ForecastDrift
        expr: >-
          sum(rate(slotcast_rach_squared_error_total{forecaster="model"}[10m]))
            > 1.1 * sum(rate(slotcast_rach_squared_error_total{forecaster="persistence"}[10m]))
          and
          sum(rate(slotcast_rach_squared_error_total{forecaster="model"}[10m]))
            > 0.0001 * sum(rate(slotcast_rach_scored_updates_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Forecasts are worse than persistence; score the model on this traffic"

      - alert: ReplicaDown
        expr: up{job="slotcast"} == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not answering scrapes"
