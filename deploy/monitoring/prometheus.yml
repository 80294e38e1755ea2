# A whole Prometheus configuration. Copy both entries into yours, with alerts.yml beside it.
global:
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # PmgateDown looks for this name.
  - job_name: pmgate
    scrape_interval: 15s
    static_configs:
      # Each gateway's --admin-listen, never a balancer's address.
      - targets:
          - 127.0.0.1:8081
