global:
  scrape_interval: 10s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: riparian
    dns_sd_configs: # every replica of the Compose service
      - { names: [worker], type: A, port: 9464 }
