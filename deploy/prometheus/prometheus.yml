global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: slotcast
    authorization:
      credentials_file: /run/secrets/read_key
    static_configs:
      - targets: ["replica-1:8000", "replica-2:8000"]
