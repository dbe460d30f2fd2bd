# This makes one page of all that a fault causes on a host. Add the inner route and the inhibit
# rules to your own config, or start from this file. docs/alerts.md explains them.
route:
  receiver: gpu-operators
  routes:
    - matchers: ['alertname=~"NVLink.+"']
      receiver: gpu-operators
      # `cluster` keeps equal host names apart, where several clusters share an Alertmanager.
      group_by: [cluster, nvlink_host]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 12h

receivers:
  # Add your pager here. Have it show the annotations `summary` and `runbook_url`.
  - name: gpu-operators

inhibit_rules:
  # A failing host leaves service anyway, and its repair would raise more warnings.
  - source_matchers: ['alertname=~"NVLink.+"', 'severity="critical"']
    target_matchers: ['alertname=~"NVLink.+"', 'severity="warning"']
    equal: [cluster, nvlink_host]

  # The alert of the failure itself fires on, beside the one that says it is back.
  - source_matchers: ['alertname="NVLinkFailureReturned"']
    target_matchers: ['alertname=~"NVLink.+"', 'alertname!="NVLinkFailureReturned"']
    equal: [cluster, nvlink_host, part]

  # The rules see to this one, unless another Prometheus scrapes node_exporter.
  - source_matchers: ['alertname=~"NVLink.+"', 'severity="critical"', 'part!=""']
    target_matchers: ['alertname="NVLinkCheckFailed"']
    equal: [cluster, nvlink_host]
