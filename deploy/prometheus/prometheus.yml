global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: lrpilot
    static_configs:
      - targets: ["lrpilot:9464"]
    # Found by name, so that the replicas do not count as down while their profile is off.
    dns_sd_configs:
      - names: [replica-1, replica-2]
        type: A
        port: 9464
        refresh_interval: 15s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        regex: (.+)
        target_label: instance
        replacement: $1:9464

  - job_name: simulator
    static_configs:
      - targets: ["sim-td:9465", "sim-pg:9465"]
