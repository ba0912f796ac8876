# Two replicas behind a proxy, with Redis, monitoring and simulated cells.
#   for name in SLOTCAST_API_KEY SLOTCAST_READ_KEY GRAFANA_PASSWORD; do
#     export $name=$(openssl rand -hex 16); done
#   docker compose up --build
name: slotcast

x-slotcast: &slotcast
  build: .
  read_only: true
  cap_drop: [ALL]

x-replica: &replica
  <<: *slotcast
  environment:
    SLOTCAST_API_KEY: &key ${SLOTCAST_API_KEY:?set SLOTCAST_API_KEY to a secret of your own}
    SLOTCAST_READ_KEY: ${SLOTCAST_READ_KEY:?set SLOTCAST_READ_KEY to a second secret, for Prometheus}
    SLOTCAST_REDIS_URL: redis://redis:6379
    # Each is off unless you have set it.
    SLOTCAST_WEBHOOK_URL: ${SLOTCAST_WEBHOOK_URL:-}
    SLOTCAST_WEBHOOK_SECRET: ${SLOTCAST_WEBHOOK_SECRET:-}
    SLOTCAST_MQTT_URL: ${SLOTCAST_MQTT_URL:-}
  depends_on: [redis]
  restart: unless-stopped
  stop_grace_period: 15s

services:
  replica-1: *replica
  replica-2: *replica

  proxy:
    image: nginx:1.28-alpine
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      # nginx looks the replicas up once, so it restarts when Compose replaces one.
      replica-1: {condition: service_healthy, restart: true}
      replica-2: {condition: service_healthy, restart: true}
    restart: unless-stopped

  redis:
    image: redis:7.2-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.4
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [read_key]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD to a third secret}
      # By default Grafana calls grafana.com.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/slotcast.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

  load:
    <<: *slotcast
    command: [load, --url, "http://proxy:8000", --cells, "100", --seconds, "3600"]
    environment:
      SLOTCAST_API_KEY: *key
    healthcheck: {disable: true}
    depends_on: [proxy]
    restart: on-failure:3

secrets:
  read_key: {environment: SLOTCAST_READ_KEY}

volumes:
  redis:
  prometheus:
