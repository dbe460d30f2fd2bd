# Run with: promtool test rules deploy/prometheus/rules_test.yaml
# A value comes every minute. A check with no exp_alerts means that the alert is quiet.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: a lost switch is one alert with its job and a link; its links and its SXid are quiet
    interval: 1m
    input_series:
      - series: nvlink_finding_info{instance="a:9846", severity="fail", code="switch_lost", scope="switch", part="switch 05", jobs="Slurm job 7", rack="r1"}
        values: _ _ 1x30
      - series: nvlink_finding{instance="a:9846", severity="fail", code="switch_lost", scope="switch", gpu="0", link="1"}
        values: _ _ 1x30
      - {series: 'nvlink_link_up{instance="a:9846", gpu="0", link="1"}', values: 1 1 0x30}
      - series: nvlink_switch_sxid_events_total{instance="a:9846", pci_bus_id="05", sxid="20034"}
        values: _ _ 1x30
      - {series: 'nvlinkmon_runbook_info{instance="a:9846", scheme="http"}', values: 1x32}
      - {series: 'nvlink_health_verdict{instance="a:9846", verdict="fail"}', values: 0 0 1x30}
      - {series: 'nvlinkmon_runbook_info{instance="well:443", scheme="https"}', values: 1x32}
      - {series: 'nvlink_health_verdict{instance="well:443", verdict="fail"}', values: 0x32}
    alert_rule_test:
      - {eval_time: 2m, alertname: NVLinkDown}
      - eval_time: 3m
        alertname: NVLinkDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a:9846", nvlink_host: a, rack: r1, code: switch_lost, scope: switch, part: switch 05, jobs: Slurm job 7}
            exp_annotations:
              summary: switch 05 on a:9846 is down. It was in use by Slurm job 7.
              runbook: docs/alerts.md#nvlinkdown
              runbook_url: https://well:443/docs/alerts.md#nvlinkdown
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NVLinkDown", instance="a:9846"}', value: 1}

  - name: the runbook is on a node's port 9846, until the site names its own
    interval: 1m
    input_series:
      - {series: 'nvlinkmon_runbook_info{instance="node-7", scheme="http"}', values: 1x5}
      - {series: 'nvlink_health_verdict{instance="node-7", verdict="fail"}', values: 1x5}
      - {series: 'site:nvlink_runbook:info{url="https://wiki.example/alerts"}', values: _ _ 1x3}
    promql_expr_test:
      - expr: fleet:nvlink_runbook:info
        eval_time: 1m
        exp_samples:
          - {labels: 'fleet:nvlink_runbook:info{url="http://node-7:9846/docs/alerts.md"}', value: 1}
      - expr: fleet:nvlink_runbook:info
        eval_time: 3m
        exp_samples:
          - {labels: 'fleet:nvlink_runbook:info{url="https://wiki.example/alerts"}', value: 1}

  - name: a failure outlasts a stopped monitor, and ends when it is cleared or its target is removed
    interval: 1m
    input_series:
      - series: nvlink_finding_info{instance="rebooted", severity="fail", code="gpu_lost", scope="gpu", part="GPU 3"}
        values: 1x2 stale _x19 1x2 stale
      - {series: 'up{instance="rebooted"}', values: 1x2 0x19 1x10}
      - series: nvlink_finding_info{instance="removed", severity="fail", code="driver_fault", scope="host", part="host"}
        values: 1x2 stale
      - {series: 'up{instance="removed"}', values: 1x2 stale}
    alert_rule_test:
      - eval_time: 8m
        alertname: NVLinkGpuLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: rebooted, nvlink_host: rebooted, code: gpu_lost, scope: gpu, part: GPU 3}
            exp_annotations:
              summary: GPU 3 on rebooted does not answer.
              runbook: docs/alerts.md#nvlinkgpulost
              runbook_url: ""
          - exp_labels: {severity: critical, instance: removed, nvlink_host: removed, code: driver_fault, scope: host, part: host}
            exp_annotations:
              summary: The driver on removed does not answer.
              runbook: docs/alerts.md#nvlinkgpulost
              runbook_url: ""
      - {eval_time: 26m, alertname: NVLinkGpuLost}
    promql_expr_test:
      - expr: count_over_time(ALERTS{instance="rebooted", alertstate="firing"}[1h])
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="NVLinkGpuLost", alertstate="firing", severity="critical", instance="rebooted", nvlink_host="rebooted", code="gpu_lost", scope="gpu", part="GPU 3"}', value: 25}

  - name: version 0.1.0 still alerts, and a brief failure there hides no Xid
    interval: 1m
    input_series:
      - series: nvlink_finding{instance="a", severity="fail", code="link_down", scope="link", gpu="3", link="7"}
        values: 1x10
      - series: nvlink_finding{instance="b", severity="fail", code="switch_lost", scope="switch", gpu="0", link="1"}
        values: 1x10
      - series: nvlink_finding{instance="b", severity="fail", code="switch_lost", scope="switch", gpu="1", link="1"}
        values: 1x10
      - series: nvlink_finding{instance="c", severity="fail", code="gpu_lost", scope="gpu", gpu="5"}
        values: 1x10
      - series: nvlink_finding{instance="blip", severity="fail", code="link_down", scope="link", gpu="0", link="2"}
        values: _ 1 stale
      - {series: 'nvlink_xid_events_total{instance="blip", gpu="0", xid="74"}', values: 0 1x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: NVLinkDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, nvlink_host: a, code: link_down, scope: link, part: GPU 3 link 7, gpu: "3", link: "7"}
            exp_annotations:
              summary: GPU 3 link 7 on a is down.
              runbook: docs/alerts.md#nvlinkdown
              runbook_url: ""
          - exp_labels: {severity: critical, instance: b, nvlink_host: b, code: switch_lost, scope: switch, part: switch}
            exp_annotations:
              summary: switch on b is down.
              runbook: docs/alerts.md#nvlinkdown
              runbook_url: ""
      - eval_time: 5m
        alertname: NVLinkGpuLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: c, nvlink_host: c, code: gpu_lost, scope: gpu, part: GPU 5, gpu: "5"}
            exp_annotations:
              summary: GPU 5 on c does not answer.
              runbook: docs/alerts.md#nvlinkgpulost
              runbook_url: ""
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS)
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="NVLinkDown", instance="a"}', value: 1}
          - {labels: '{alertname="NVLinkDown", instance="b"}', value: 1}
          - {labels: '{alertname="NVLinkGpuLost", instance="c"}', value: 1}
          - {labels: '{alertname="NVLinkXid", instance="blip"}', value: 1}

  - name: missing links fail, except just after a boot and in a VM
    interval: 1m
    input_series:
      - series: nvlink_finding_info{instance="a", severity="fail", code="links_missing", scope="gpu", part="GPU 2"}
        values: 1x20
      - series: nvlink_finding_info{instance="b", severity="fail", code="no_links", scope="host", part="host"}
        values: 1x20
      - series: nvlink_finding_info{instance="booting", severity="fail", code="no_links", scope="host", part="host"}
        values: 1 1 1 stale
      - series: nvlink_finding_info{instance="vm", severity="warn", code="switch_lost", scope="switch", part="a switch"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: NVLinkMissing}
      - eval_time: 5m
        alertname: NVLinkMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, nvlink_host: a, code: links_missing, scope: gpu, part: GPU 2}
            exp_annotations:
              summary: GPU 2 on a lacks links that it should have.
              runbook: docs/alerts.md#nvlinkmissing
              runbook_url: ""
          - exp_labels: {severity: critical, instance: b, nvlink_host: b, code: no_links, scope: host, part: host}
            exp_annotations:
              summary: b lacks links that it should have.
              runbook: docs/alerts.md#nvlinkmissing
              runbook_url: ""
      - {eval_time: 14m, alertname: NVLinkHealthWarning}
      - eval_time: 15m
        alertname: NVLinkHealthWarning
        exp_alerts:
          - exp_labels: {severity: warning, instance: vm, nvlink_host: vm, code: switch_lost, scope: switch, part: a switch}
            exp_annotations:
              summary: switch_lost on vm, a switch.
              runbook: docs/alerts.md#nvlinkhealthwarning
              runbook_url: ""
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NVLinkMissing", instance="a"}', value: 1}
          - {labels: '{alertname="NVLinkMissing", instance="b"}', value: 1}
          - {labels: '{alertname="NVLinkHealthWarning", instance="vm"}', value: 1}

  - name: a flapping link is one alert, with its Xids, its errors and its check, also after a repair
    interval: 1m
    input_series:
      - series: nvlink_finding_info{instance="a:9846", severity="warn", code="link_flapping", scope="link", part="GPU 0 link 1", jobs="Slurm job 7"}
        values: _ 1 1 stale
      - series: nvlink_finding_info{instance="a:9846", severity="fail", code="link_flapping", scope="link", part="GPU 0 link 1", jobs="Slurm job 7"}
        values: _ _ _ 1x17 stale
      - series: nvlink_finding_info{instance="a:9846", severity="warn", code="xid_storm", scope="gpu", part="GPU 0"}
        values: _ 1x30 stale
      - series: nvlink_xid_events_total{instance="a:9846", gpu="0", xid="74"}
        values: 0+100x4 400x60
      - series: nvlink_errors_total{instance="a:9846", gpu="0", link="1", type="crc"}
        values: 0+9x20 180x44
      - series: nvlink_link_transitions_total{instance="a:9846", gpu="0", link="1"}
        values: 0+4x4 16x60
      - series: nvlink_check_verdict{instance="a:9100", job="node", verdict="fail"}
        values: 0x4 1x60
      - series: nvlink_check_timestamp_seconds{instance="a:9100", job="node"}
        values: 0x4 300x60
    alert_rule_test:
      - {eval_time: 3m, alertname: NVLinkFlapping}
      - eval_time: 4m
        alertname: NVLinkFlapping
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a:9846", nvlink_host: a, code: link_flapping, scope: link, part: GPU 0 link 1, jobs: Slurm job 7}
            exp_annotations:
              summary: GPU 0 link 1 on a:9846 keeps going down. It was in use by Slurm job 7.
              runbook: docs/alerts.md#nvlinkflapping
              runbook_url: ""
    promql_expr_test:
      - expr: count by (alertname, instance) (last_over_time(ALERTS{alertstate="firing"}[2h]))
        eval_time: 64m
        exp_samples:
          - {labels: '{alertname="NVLinkFlapping", instance="a:9846"}', value: 1}

  - name: two drops warn; on version 0.1.0, fewer or a restart of the monitor do not
    interval: 1m
    input_series:
      - series: nvlink_finding_info{instance="new", severity="warn", code="link_flapping", scope="link", part="GPU 0 link 1"}
        values: _x40 1x29 stale
      - {series: 'nvlinkmon_build_info{instance="a", version="0.1.0"}', values: 1x80}
      - {series: 'nvlinkmon_build_info{instance="b", version="0.1.0"}', values: 1x80}
      - series: nvlink_link_transitions_total{instance="a", gpu="0", link="1"}
        values: 0x35 2x3 4x40
      - series: nvlink_link_transitions_total{instance="a", gpu="0", link="2"}
        values: 0x35 2x3 3x40
      - series: nvlink_link_transitions_total{instance="b", gpu="0", link="1"}
        values: 90x35 0x44
    alert_rule_test:
      - {eval_time: 44m, alertname: NVLinkFlapping}
      - eval_time: 46m
        alertname: NVLinkFlapping
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, gpu: "0", link: "1"}
            exp_annotations:
              summary: GPU 0 link 1 on a keeps going down.
              runbook: docs/alerts.md#nvlinkflapping
              runbook_url: ""
          - exp_labels: {severity: warning, instance: new, nvlink_host: new, code: link_flapping, scope: link, part: GPU 0 link 1}
            exp_annotations:
              summary: GPU 0 link 1 on new keeps going down.
              runbook: docs/alerts.md#nvlinkflapping
              runbook_url: ""
      - {eval_time: 75m, alertname: NVLinkFlapping}

  - name: errors that go on warn; old totals, one burst and a reset do not
    interval: 1m
    input_series:
      - {series: 'nvlink_errors_total{instance="a", gpu="1", link="0", type="crc"}', values: 5+2x20}
      - {series: 'nvlink_errors_total{instance="a", gpu="1", link="1", type="crc"}', values: 7000x20}
      - {series: 'nvlink_errors_total{instance="a", gpu="1", link="2", type="replay"}', values: 0 50x19}
      - {series: 'nvlink_errors_total{instance="a", gpu="1", link="3", type="crc"}', values: 70 0x19}
      - {series: 'nvlink_errors_total{instance="a", gpu="1", link="4", type="symbol"}', values: 0+900x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: NVLinkErrorsRising}
      - eval_time: 17m
        alertname: NVLinkErrorsRising
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, gpu: "1", link: "0", type: crc}
            exp_annotations:
              summary: GPU 1 link 0 on a keeps counting crc errors.
              runbook: docs/alerts.md#nvlinkerrorsrising
              runbook_url: ""
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, gpu: "1", link: "4", type: symbol}
            exp_annotations:
              summary: GPU 1 link 4 on a keeps counting symbol errors.
              runbook: docs/alerts.md#nvlinkerrorsrising
              runbook_url: ""

  - name: a failing error that one scrape saw is enough; with a memory, it ends when it is cleared
    interval: 1m
    input_series:
      - series: nvlink_finding_info{instance="a", severity="fail", code="link_errors", scope="link", part="GPU 1 link 5"}
        values: _ _ 1 stale
      - series: nvlink_finding_info{instance="a", severity="warn", code="link_errors", scope="link", part="GPU 1 link 6"}
        values: 1x20
      - series: nvlink_finding_info{instance="cleared", severity="fail", code="link_errors", scope="link", part="GPU 1 link 5"}
        values: 1x5 stale
      - {series: 'nvlinkmon_memory_up{instance="cleared"}', values: 1x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: NVLinkErrorsSevere
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, nvlink_host: a, code: link_errors, scope: link, part: GPU 1 link 5}
            exp_annotations:
              summary: GPU 1 link 5 on a failed a recovery or had a flood of errors.
              runbook: docs/alerts.md#nvlinkerrorssevere
              runbook_url: ""
      - {eval_time: 20m, alertname: NVLinkErrorsSevere}
      - {eval_time: 20m, alertname: NVLinkHealthWarning}

  - name: each cause on a host has its alert, and a failure that is back has one more
    interval: 1m
    input_series:
      - series: nvlink_finding_info{instance="a", severity="fail", code="fabric_broken", scope="gpu", part="GPU 4"}
        values: 1x5
      - series: nvlink_finding_info{instance="a", severity="fail", code="link_down", scope="link", part="GPU 0 link 1"}
        values: 1x5
      - series: nvlink_finding_info{instance="a", severity="fail", code="failure_returned", scope="link", part="GPU 0 link 1"}
        values: 1x5
    alert_rule_test:
      - {eval_time: 0m, alertname: NVLinkHealthFailed}
      - eval_time: 1m
        alertname: NVLinkHealthFailed
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, nvlink_host: a, code: fabric_broken, scope: gpu, part: GPU 4}
            exp_annotations:
              summary: fabric_broken on a, GPU 4.
              runbook: docs/alerts.md#nvlinkhealthfailed
              runbook_url: ""
      - {eval_time: 0m, alertname: NVLinkFailureReturned}
      - eval_time: 1m
        alertname: NVLinkFailureReturned
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, nvlink_host: a, code: failure_returned, scope: link, part: GPU 0 link 1}
            exp_annotations:
              summary: GPU 0 link 1 on a has failed again after a repair.
              runbook: docs/alerts.md#nvlinkfailurereturned
              runbook_url: ""
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS)
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="NVLinkHealthFailed", instance="a"}', value: 1}
          - {labels: '{alertname="NVLinkDown", instance="a"}', value: 1}
          - {labels: '{alertname="NVLinkFailureReturned", instance="a"}', value: 1}

  - name: links are compared with those to the same peer, and only under load
    interval: 1m
    input_series:
      # Each link can carry 100 bytes a second, which is 6000 a value.
      # GPU 0 has links to switches. 0 and 1 are busy, each in one direction; 2 lags; 3 is down.
      - {series: 'nvlink_transmit_bytes_total{instance="a", gpu="0", link="0"}', values: 0+4500x25}
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="0", link="0"}', values: 0x25}
      - {series: 'nvlink_transmit_bytes_total{instance="a", gpu="0", link="1"}', values: 0x25}
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="0", link="1"}', values: 0+3750x25}
      - {series: 'nvlink_transmit_bytes_total{instance="a", gpu="0", link="2"}', values: 0+750x25}
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="0", link="2"}', values: 0+750x25}
      - {series: 'nvlink_transmit_bytes_total{instance="a", gpu="0", link="3"}', values: 0x25}
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="0", link="3"}', values: 0x25}
      - {series: 'nvlink_link_info{instance="a", gpu="0", link="0", remote_type="switch", remote_pci_bus_id="05"}', values: 1x25}
      - {series: 'nvlink_link_info{instance="a", gpu="0", link="1", remote_type="switch", remote_pci_bus_id="06"}', values: 1x25}
      - {series: 'nvlink_link_info{instance="a", gpu="0", link="2", remote_type="switch"}', values: 1x25}
      - {series: 'nvlink_link_info{instance="a", gpu="0", link="3", remote_type="switch"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="0", link="0"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="0", link="1"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="0", link="2"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="0", link="3"}', values: 0x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="0", link="0"}', values: 100x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="0", link="1"}', values: 100x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="0", link="2"}', values: 100x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="0", link="3"}', values: 100x25}
      # GPU 1 is in a mesh. Link 0 lags link 1, to the same GPU; link 2 leads to another.
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="1", link="0"}', values: 0x25}
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="1", link="1"}', values: 0+4500x25}
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="1", link="2"}', values: 0x25}
      - {series: 'nvlink_link_info{instance="a", gpu="1", link="0", remote_type="gpu", remote_pci_bus_id="1A"}', values: 1x25}
      - {series: 'nvlink_link_info{instance="a", gpu="1", link="1", remote_type="gpu", remote_pci_bus_id="1A"}', values: 1x25}
      - {series: 'nvlink_link_info{instance="a", gpu="1", link="2", remote_type="gpu", remote_pci_bus_id="1B"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="1", link="0"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="1", link="1"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="1", link="2"}', values: 1x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="1", link="0"}', values: 100x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="1", link="1"}', values: 100x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="1", link="2"}', values: 100x25}
      # GPU 2 is nearly idle.
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="2", link="0"}', values: 0x25}
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="2", link="1"}', values: 0+750x25}
      - {series: 'nvlink_link_info{instance="a", gpu="2", link="0", remote_type="switch"}', values: 1x25}
      - {series: 'nvlink_link_info{instance="a", gpu="2", link="1", remote_type="switch"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="2", link="0"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="2", link="1"}', values: 1x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="2", link="0"}', values: 100x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="2", link="1"}', values: 100x25}
      # GPU 3 has links to GPUs that the driver does not name, and so may be different ones.
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="3", link="0"}', values: 0x25}
      - {series: 'nvlink_receive_bytes_total{instance="a", gpu="3", link="1"}', values: 0+4500x25}
      - {series: 'nvlink_link_info{instance="a", gpu="3", link="0", remote_type="gpu"}', values: 1x25}
      - {series: 'nvlink_link_info{instance="a", gpu="3", link="1", remote_type="gpu"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="3", link="0"}', values: 1x25}
      - {series: 'nvlink_link_up{instance="a", gpu="3", link="1"}', values: 1x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="3", link="0"}', values: 100x25}
      - {series: 'nvlink_link_capacity_bytes_per_second{instance="a", gpu="3", link="1"}', values: 100x25}
    alert_rule_test:
      - {eval_time: 10m, alertname: NVLinkUnevenLoad}
      - eval_time: 25m
        alertname: NVLinkUnevenLoad
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, gpu: "0", link: "2", peer: switches}
            exp_annotations:
              summary: GPU 0 link 2 on a carries under half the average of the links to switches.
              runbook: docs/alerts.md#nvlinkunevenload
              runbook_url: ""
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, gpu: "1", link: "0", peer: 1A}
            exp_annotations:
              summary: GPU 1 link 0 on a carries under half the average of the links to 1A.
              runbook: docs/alerts.md#nvlinkunevenload
              runbook_url: ""
    promql_expr_test:
      - expr: round(gpu:nvlink_transmit_bytes:rate5m, 0.5)
        eval_time: 10m
        exp_samples: [{labels: '{instance="a", gpu="0"}', value: 87.5}]
      - expr: round(gpu:nvlink_receive_bytes:rate5m{gpu="0"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="a", gpu="0"}', value: 75}]
      - expr: round(100 * gpu:nvlink_utilization:rate5m{gpu="0"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="a", gpu="0"}', value: 50}]

  - name: compact metrics give the same figures for a GPU
    interval: 1m
    input_series:
      - {series: 'nvlink_gpu_transmit_bytes_total{instance="a", gpu="0"}', values: 0+6000x10}
      - {series: 'nvlink_gpu_receive_bytes_total{instance="a", gpu="0"}', values: 0+3000x10}
      - {series: 'nvlink_gpu_capacity_bytes_per_second{instance="a", gpu="0"}', values: 400x10}
    promql_expr_test:
      - expr: round(gpu:nvlink_transmit_bytes:rate5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{instance="a", gpu="0"}', value: 100}
      - expr: round(gpu:nvlink_receive_bytes:rate5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{instance="a", gpu="0"}', value: 50}
      - expr: round(100 * gpu:nvlink_utilization:rate5m)
        eval_time: 10m
        exp_samples:
          - {labels: '{instance="a", gpu="0"}', value: 25}

  - name: a new NVLink Xid or SXid warns for a while; old ones and an application's do not
    interval: 1m
    input_series:
      - {series: 'nvlink_xid_events_total{instance="a", gpu="6", xid="74"}', values: 0x40 1x40}
      - {series: 'nvlink_xid_events_total{instance="a", gpu="6", xid="145"}', values: 3x80}
      - {series: 'nvlink_xid_events_total{instance="a", gpu="6", xid="13"}', values: 0x40 1x40}
      - {series: 'nvlink_switch_sxid_events_total{instance="a", pci_bus_id="05", sxid="12028"}', values: _x41 1x40}
      - {series: 'nvlink_switch_sxid_events_total{instance="a", pci_bus_id="06", sxid="20034"}', values: 1x40 2x40}
      - {series: 'nvlink_switch_sxid_events_total{instance="unreachable", pci_bus_id="05", sxid="12028"}', values: 1x2 _x30 1x50}
    alert_rule_test:
      - {eval_time: 39m, alertname: NVLinkXid}
      - eval_time: 43m
        alertname: NVLinkXid
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, gpu: "6", xid: "74"}
            exp_annotations:
              summary: GPU 6 on a reported Xid 74.
              runbook: docs/alerts.md#nvlinkxid
              runbook_url: ""
      - {eval_time: 75m, alertname: NVLinkXid}
      - {eval_time: 39m, alertname: NVLinkSwitchSXid}
      - eval_time: 43m
        alertname: NVLinkSwitchSXid
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, pci_bus_id: "05", sxid: "12028"}
            exp_annotations:
              summary: Switch 05 on a reported SXid 12028.
              runbook: docs/alerts.md#nvlinkswitchsxid
              runbook_url: ""
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, pci_bus_id: "06", sxid: "20034"}
            exp_annotations:
              summary: Switch 06 on a reported SXid 20034.
              runbook: docs/alerts.md#nvlinkswitchsxid
              runbook_url: ""
      - {eval_time: 75m, alertname: NVLinkSwitchSXid}

  - name: in compact metrics a first Xid warns, and a storm is one alert
    interval: 1m
    input_series:
      - {series: 'nvlink_gpu_links_up{instance="a", gpu="6"}', values: 18x80}
      - {series: 'nvlink_gpu_links_up{instance="storm", gpu="6"}', values: 18x80}
      - {series: 'nvlink_gpu_links_up{instance="unreachable", gpu="6"}', values: 18x80}
      - {series: 'nvlink_xid_events_total{instance="a", gpu="6", xid="74"}', values: _x41 1x40}
      - series: nvlink_xid_events_total{instance="unreachable", gpu="6", xid="74"}
        values: 1x2 _x30 1x50
      - series: nvlink_xid_events_total{instance="storm", gpu="6", xid="74"}
        values: _x41 900x40
      - series: nvlink_finding_info{instance="storm", severity="warn", code="xid_storm", scope="gpu", part="GPU 6", jobs="Slurm job 7"}
        values: _x41 1x30 stale
    alert_rule_test:
      - eval_time: 43m
        alertname: NVLinkXid
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, gpu: "6", xid: "74"}
            exp_annotations:
              summary: GPU 6 on a reported Xid 74.
              runbook: docs/alerts.md#nvlinkxid
              runbook_url: ""
      - {eval_time: 42m, alertname: NVLinkXidStorm}
      - eval_time: 43m
        alertname: NVLinkXidStorm
        exp_alerts:
          - exp_labels: {severity: warning, instance: storm, nvlink_host: storm, code: xid_storm, scope: gpu, part: GPU 6, jobs: Slurm job 7}
            exp_annotations:
              summary: GPU 6 on storm reports a storm of Xids. It was in use by Slurm job 7.
              runbook: docs/alerts.md#nvlinkxidstorm
              runbook_url: ""
      - {eval_time: 60m, alertname: NVLinkHealthWarning}
      - {eval_time: 78m, alertname: NVLinkXid}

  - name: a failed check alerts where the monitor has no failure, or had one only before it
    interval: 1m
    input_series:
      - {series: 'nvlink_check_verdict{instance="a:9100", verdict="fail"}', values: 0x4 1x5}
      - {series: 'nvlink_check_timestamp_seconds{instance="a:9100"}', values: 0x4 300x5}
      - series: nvlink_check_finding{instance="a:9100", severity="fail", code="link_slow", gpu="1", link="7"}
        values: _x5 1x5
      - series: nvlink_finding_info{instance="a:9846", severity="fail", code="gpu_lost", scope="gpu", part="GPU 3"}
        values: 1x2 stale
      - series: nvlink_finding_info{instance="other:9846", severity="fail", code="gpu_lost", scope="gpu", part="GPU 3"}
        values: 1x10
      - {series: 'nvlink_check_verdict{instance="b:9100", verdict="fail"}', values: 0x10}
      - {series: 'nvlink_check_verdict{instance="b:9100", verdict="warn"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: NVLinkCheckFailed}
      - eval_time: 7m
        alertname: NVLinkCheckFailed
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a:9100", nvlink_host: a, verdict: fail}
            exp_annotations:
              summary: "The last nvlink-bw check on a:9100 failed. link_slow: GPU 1 link 7."
              runbook: docs/alerts.md#nvlinkcheckfailed
              runbook_url: ""

  - name: a monitor that is away, without a driver or stuck; a restart and a GPU reset are quiet
    interval: 1m
    input_series:
      - {series: 'up{job="nvlinkmon", instance="away"}', values: 0x20}
      - {series: 'up{job="nvlinkmon", instance="restarted"}', values: 1 1 1 1 0 0 1x14}
      - {series: 'up{job="node", instance="away"}', values: 0x20}
      - {series: 'nvlinkmon_up{instance="driverless"}', values: 0x20}
      - {series: 'nvlinkmon_last_sample_timestamp_seconds{instance="driverless"}', values: 0x20}
      - {series: 'nvlinkmon_up{instance="reset"}', values: 1x7 0x8 1x5}
      - {series: 'nvlinkmon_up{instance="stuck"}', values: 1x20}
      - {series: 'nvlinkmon_last_sample_timestamp_seconds{instance="stuck"}', values: 0 60x19}
      - {series: 'nvlinkmon_last_sample_timestamp_seconds{instance="well"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: NVLinkMonitorDown}
      - eval_time: 5m
        alertname: NVLinkMonitorDown
        exp_alerts:
          - exp_labels: {severity: warning, job: nvlinkmon, instance: away, nvlink_host: away}
            exp_annotations:
              summary: Prometheus cannot scrape nvlinkmon on away.
              runbook: docs/alerts.md#nvlinkmonitordown
              runbook_url: ""
      - {eval_time: 14m, alertname: NVLinkMonitorNoDriver}
      - eval_time: 15m
        alertname: NVLinkMonitorNoDriver
        exp_alerts:
          - exp_labels: {severity: warning, instance: driverless, nvlink_host: driverless}
            exp_annotations:
              summary: nvlinkmon on driverless cannot read the NVIDIA driver.
              runbook: docs/alerts.md#nvlinkmonitornodriver
              runbook_url: ""
      - {eval_time: 10m, alertname: NVLinkMonitorStale}
      - eval_time: 15m
        alertname: NVLinkMonitorStale
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck, nvlink_host: stuck}
            exp_annotations:
              summary: nvlinkmon on stuck has taken no sample for 14m 0s.
              runbook: docs/alerts.md#nvlinkmonitorstale
              runbook_url: ""

  - name: a memory that stays down and a check that could not run warn; a busy GPU does not
    interval: 1m
    input_series:
      - {series: 'nvlinkmon_memory_up{instance="a"}', values: 0x100}
      - {series: 'nvlinkmon_memory_up{instance="b"}', values: 1 0 0 1x97}
      - {series: 'nvlink_checks_total{instance="a", outcome="not_checked"}', values: 3x4 4x95}
      - {series: 'nvlink_checks_total{instance="b", outcome="busy"}', values: 0+1x100}
    alert_rule_test:
      - {eval_time: 4m, alertname: NVLinkMemoryDown}
      - eval_time: 5m
        alertname: NVLinkMemoryDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, nvlink_host: a}
            exp_annotations:
              summary: The memory of nvlinkmon on a is damaged or cannot be written.
              runbook: docs/alerts.md#nvlinkmemorydown
              runbook_url: ""
      - {eval_time: 4m, alertname: NVLinkNotChecked}
      - eval_time: 70m
        alertname: NVLinkNotChecked
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, nvlink_host: a, outcome: not_checked}
            exp_annotations:
              summary: nvlink-bw check could not test the GPUs of a.
              runbook: docs/alerts.md#nvlinknotchecked
              runbook_url: ""
      - {eval_time: 96m, alertname: NVLinkNotChecked}
