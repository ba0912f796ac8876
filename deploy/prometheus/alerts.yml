groups:
  - name: slotcast
    rules:
      - alert: CellCongested
        expr: max by (cell_id) (slotcast_rach_congestion_probability) >= 0.5
        labels: {severity: warning}
        annotations:
          summary: "Cell {{ $labels.cell_id }} is congested, or about to be"

      - alert: FeedStale
        expr: sum(slotcast_rach_cells{status="stale"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} cells have stopped reporting; GET /cells shows which"

      - alert: StoreAway
        expr: slotcast_store_up == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store; its answers are not durable"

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
