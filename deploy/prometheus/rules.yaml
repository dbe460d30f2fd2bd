# List this file under rule_files in prometheus.yml. docs/alerts.md is the runbook.
# Labels that you give your targets reach the alerts.
groups:
  - name: nvlink-traffic
    rules:
      - record: link:nvlink_transmit_bytes:rate5m
        expr: rate(nvlink_transmit_bytes_total[5m])
      - record: link:nvlink_receive_bytes:rate5m
        expr: rate(nvlink_receive_bytes_total[5m])
      - record: gpu:nvlink_transmit_bytes:rate5m
        expr: |
          sum without (link) (link:nvlink_transmit_bytes:rate5m)
          or rate(nvlink_gpu_transmit_bytes_total[5m])
      - record: gpu:nvlink_receive_bytes:rate5m
        expr: |
          sum without (link) (link:nvlink_receive_bytes:rate5m)
          or rate(nvlink_gpu_receive_bytes_total[5m])

      # The share of the nominal capacity in use, in the busier direction.
      - record: link:nvlink_utilization:rate5m
        expr: |
          (
            link:nvlink_transmit_bytes:rate5m > link:nvlink_receive_bytes:rate5m
            or link:nvlink_receive_bytes:rate5m
          ) / (nvlink_link_capacity_bytes_per_second > 0)
      - record: gpu:nvlink_utilization:rate5m
        expr: |
          avg without (link) (link:nvlink_utilization:rate5m and nvlink_link_up == 1)
          or (
            gpu:nvlink_transmit_bytes:rate5m > gpu:nvlink_receive_bytes:rate5m
            or gpu:nvlink_receive_bytes:rate5m
          ) / nvlink_gpu_capacity_bytes_per_second

      # Links that should carry the same load have the same `peer`: all of a GPU's links to
      # switches, or those to one other GPU. A mesh is uneven between peers by design.
      - record: link_peer:nvlink_utilization:rate5m
        expr: |
          (link:nvlink_utilization:rate5m and min_over_time(nvlink_link_up[5m]) == 1)
          * ignoring (peer) group_left (peer)
          group without (version, remote_type, remote_pci_bus_id) (
            label_replace(nvlink_link_info{remote_type="switch"}, "peer", "switches", "", "")
            or label_replace(
              nvlink_link_info{remote_type="gpu", remote_pci_bus_id!=""},
              "peer", "$1", "remote_pci_bus_id", "(.+)"
            )
          )

  - name: nvlink-health
    rules:
      # Alerts link to the site's own runbook, or else to a monitor's. A failing host comes last,
      # because it will soon be rebooted. An instance without a port is a Kubernetes node.
      - record: fleet:nvlink_runbook:info
        expr: |
          max by (url) (topk(1, site:nvlink_runbook:info))
          or on ()
          group by (url) (
            label_replace(
              label_replace(
                label_join(
                  topk(1,
                    nvlinkmon_runbook_info
                    - on (job, instance) group_left () nvlink_health_verdict{verdict="fail"}
                  ),
                  "url", "://", "scheme", "instance"
                ),
                "url", "$1:9846", "url", "(.+://([^:]+|.+]))"
              ),
              "url", "$1/docs/alerts.md", "url", "(.+)"
            )
          )

      # One series for each cause. Version 0.1.0 has only nvlink_finding, with one for each end.
      # A failure is held while its monitor cannot be scraped, so a restart pages nobody again.
      - record: part:nvlink_finding:info
        expr: |
          nvlink_finding_info
          or (
            label_replace(
              label_join(nvlink_finding{scope!~"switch|host"}, "part", " link ", "gpu", "link"),
              "part", "GPU $1", "part", "(.*?)( link )?"
            )
            or label_replace(
              max without (gpu, uuid, link) (nvlink_finding{scope=~"switch|host"}),
              "part", "$1", "scope", "(.+)"
            )
          ) unless on (job, instance) nvlink_finding_info
          or part:nvlink_finding:info{severity="fail"}
          and on (job, instance) last_over_time(up[10m])
          unless on (job, instance) up == 1

      # Each failure fires exactly one of the critical alerts below.
      - alert: NVLinkDown
        expr: part:nvlink_finding:info{severity="fail", code=~"link_down|switch_lost"}
        for: 1m
        labels: &critical
          severity: critical
          # The monitor and node_exporter have different ports on the same host.
          nvlink_host: &host '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}'
        annotations:
          summary: >-
            {{ $labels.part }} on {{ $labels.instance }} is down.
            {{- with $labels.jobs }} It was in use by {{ . }}.{{ end }}
          runbook: docs/alerts.md#nvlinkdown
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkdown{{ end }}

      # Links come up some time after a boot, once the fabric manager has trained them.
      - alert: NVLinkMissing
        expr: part:nvlink_finding:info{severity="fail", code=~"links_missing|no_links"}
        for: 5m
        labels: *critical
        annotations:
          summary: >-
            {{ if ne $labels.part "host" }}{{ $labels.part }} on {{ end }}{{ $labels.instance }}
            lacks links that it should have.
            {{- with $labels.jobs }} It was in use by {{ . }}.{{ end }}
          runbook: docs/alerts.md#nvlinkmissing
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkmissing{{ end }}

      - alert: NVLinkFlapping
        expr: part:nvlink_finding:info{severity="fail", code="link_flapping"}
        for: 1m
        labels: *critical
        annotations: &flapping
          summary: >-
            {{ or $labels.part (printf "GPU %s link %s" $labels.gpu $labels.link) }} on
            {{ $labels.instance }} keeps going down.
            {{- with $labels.jobs }} It was in use by {{ . }}.{{ end }}
          runbook: docs/alerts.md#nvlinkflapping
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkflapping{{ end }}

      # Without a memory this finding ends within a minute, so the window keeps it in view.
      - alert: NVLinkErrorsSevere
        expr: |
          part:nvlink_finding:info{severity="fail", code="link_errors"}
          or last_over_time(part:nvlink_finding:info{severity="fail", code="link_errors"}[15m])
          unless on (job, instance) last_over_time(nvlinkmon_memory_up[15m])
        for: 1m
        labels: *critical
        annotations:
          summary: >-
            {{ $labels.part }} on {{ $labels.instance }} failed a recovery or had a flood of errors.
            {{- with $labels.jobs }} It was in use by {{ . }}.{{ end }}
          runbook: docs/alerts.md#nvlinkerrorssevere
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkerrorssevere{{ end }}

      - alert: NVLinkGpuLost
        expr: part:nvlink_finding:info{severity="fail", code=~"gpu_lost|driver_fault"}
        for: 1m
        labels: *critical
        annotations:
          summary: >-
            {{ if eq $labels.code "driver_fault" }}The driver{{ else }}{{ $labels.part }}{{ end }}
            on {{ $labels.instance }} does not answer.
            {{- with $labels.jobs }} It was in use by {{ . }}.{{ end }}
          runbook: docs/alerts.md#nvlinkgpulost
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkgpulost{{ end }}

      - alert: NVLinkFailureReturned
        expr: part:nvlink_finding:info{code="failure_returned"}
        for: 1m
        labels: *critical
        annotations:
          summary: >-
            {{ $labels.part }} on {{ $labels.instance }} has failed again after a repair.
            {{- with $labels.jobs }} It was in use by {{ . }}.{{ end }}
          runbook: docs/alerts.md#nvlinkfailurereturned
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkfailurereturned{{ end }}

      - alert: NVLinkHealthFailed
        expr: |
          part:nvlink_finding:info{
            severity="fail",
            code!~"link_down|switch_lost|links_missing|no_links|link_flapping|link_errors",
            code!~"gpu_lost|driver_fault|failure_returned"
          }
        for: 1m
        labels: *critical
        annotations:
          summary: &finding >-
            {{ $labels.code }} on {{ $labels.instance }}, {{ $labels.part }}.
            {{- with $labels.jobs }} It was in use by {{ . }}.{{ end }}
          runbook: docs/alerts.md#nvlinkhealthfailed
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkhealthfailed{{ end }}

      - record: host:nvlink_failing:timestamp
        expr: |
          max by (job, instance, nvlink_host, alertstate) (
            timestamp(ALERTS{alertname=~"NVLink.+", severity="critical", part!=""})
          )

      # Written by `nvlink-bw check --textfile`, and scraped through node_exporter. It is quiet
      # if the host's monitor has a failure, or has had one since that check.
      - alert: NVLinkCheckFailed
        expr: |
          label_replace(
            nvlink_check_verdict{verdict="fail"} == 1,
            "nvlink_host", "$1", "instance", "(.+?)(:[0-9]+)?"
          )
          unless on (nvlink_host) host:nvlink_failing:timestamp
          unless on (nvlink_host) (
            label_replace(
              nvlink_check_timestamp_seconds, "nvlink_host", "$1", "instance", "(.+?)(:[0-9]+)?"
            )
            < on (nvlink_host) group_left ()
            max by (nvlink_host) (
              max_over_time(host:nvlink_failing:timestamp{alertstate="firing"}[1d])
            )
          )
        for: 2m
        labels: *critical
        annotations:
          summary: >-
            The last nvlink-bw check on {{ $labels.instance }} failed.
            {{- range printf "nvlink_check_finding{instance=%q, severity='fail'}" $labels.instance | query }}
            {{ .Labels.code }}{{ with .Labels.gpu }}: GPU {{ . }}{{ end }}
            {{- with .Labels.link }} link {{ . }}{{ end }}.{{ end }}
          runbook: docs/alerts.md#nvlinkcheckfailed
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkcheckfailed{{ end }}

      # `for` gives the link time to become a failure, which then is the only alert. Version 0.1.0
      # has no such finding. A drop and its return are two transitions, and increase() extrapolates.
      - alert: NVLinkFlapping
        expr: |
          part:nvlink_finding:info{severity="warn", code="link_flapping"}
          or round(increase(nvlink_link_transitions_total[30m])) >= 4
          and on (job, instance) nvlinkmon_build_info{version="0.1.0"}
        for: 5m
        labels: &warning {severity: warning, nvlink_host: *host}
        annotations: *flapping

      - alert: NVLinkHealthWarning
        expr: |
          part:nvlink_finding:info{
            severity="warn", code!~"link_dropped|link_errors|link_flapping|xid_storm"
          }
        for: 15m
        labels: *warning
        annotations:
          summary: *finding
          runbook: docs/alerts.md#nvlinkhealthwarning
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkhealthwarning{{ end }}

      # The alerts below are symptoms, so they are quiet on a host whose fault has an alert. Their
      # windows outlast a repair by up to 30 minutes.
      - record: host:nvlink_explained:info
        expr: |
          group by (job, instance) (
            host:nvlink_failing:timestamp
            or last_over_time(host:nvlink_failing:timestamp{alertstate="firing"}[30m])
            or part:nvlink_finding:info{code="link_flapping"}
          )

      # `for` is longer than the window, so one burst stays quiet.
      - alert: NVLinkErrorsRising
        expr: |
          increase(nvlink_errors_total[10m]) > 0
          unless on (job, instance) host:nvlink_explained:info
        for: 15m
        labels: *warning
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} link {{ $labels.link }} on {{ $labels.instance }} keeps counting
            {{ $labels.type }} errors.
          runbook: docs/alerts.md#nvlinkerrorsrising
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkerrorsrising{{ end }}

      - alert: NVLinkUnevenLoad
        expr: |
          link_peer:nvlink_utilization:rate5m
          < ignoring (link) group_left ()
          0.5 * (avg without (link) (link_peer:nvlink_utilization:rate5m) > 0.1)
          unless on (job, instance) host:nvlink_explained:info
        for: 15m
        labels: *warning
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} link {{ $labels.link }} on {{ $labels.instance }} carries under
            half the average of the links to {{ $labels.peer }}.
          runbook: docs/alerts.md#nvlinkunevenload
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkunevenload{{ end }}

      - alert: NVLinkXidStorm
        expr: |
          part:nvlink_finding:info{severity="warn", code="xid_storm"}
          unless on (job, instance) host:nvlink_explained:info
        for: 2m
        labels: *warning
        annotations:
          summary: >-
            {{ $labels.part }} on {{ $labels.instance }} reports a storm of Xids.
            {{- with $labels.jobs }} It was in use by {{ . }}.{{ end }}
          runbook: docs/alerts.md#nvlinkxidstorm
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkxidstorm{{ end }}

      # In compact metrics a series is born with its first event, which increase() cannot see. One
      # that was missing only because its host was not scraped is not new.
      - alert: NVLinkXid
        expr: |
          (
            increase(nvlink_xid_events_total{xid=~"74|121|136|14[4-9]|150|155|166|170|173"}[30m]) > 0
            or nvlink_xid_events_total{xid=~"74|121|136|14[4-9]|150|155|166|170|173"} > 0
            and on (job, instance) nvlink_gpu_links_up
            unless nvlink_xid_events_total offset 30m
            unless (
              last_over_time(nvlink_xid_events_total[1d] offset 30m)
              unless on (job, instance) nvlinkmon_up offset 30m
            )
          )
          unless on (job, instance) host:nvlink_explained:info
          unless on (job, instance, uuid) part:nvlink_finding:info{code="xid_storm"}
        for: 2m
        labels: *warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} reported Xid {{ $labels.xid }}.
          runbook: docs/alerts.md#nvlinkxid
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkxid{{ end }}

      # An SXid's series is always born with its first event.
      - alert: NVLinkSwitchSXid
        expr: |
          (
            increase(nvlink_switch_sxid_events_total[30m]) > 0
            or nvlink_switch_sxid_events_total > 0
            unless last_over_time(nvlink_switch_sxid_events_total[1d] offset 30m)
          )
          unless on (job, instance) host:nvlink_explained:info
        for: 2m
        labels: *warning
        annotations:
          summary: >-
            Switch {{ $labels.pci_bus_id }} on {{ $labels.instance }} reported SXid
            {{ $labels.sxid }}.
          runbook: docs/alerts.md#nvlinkswitchsxid
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkswitchsxid{{ end }}

  - name: nvlink-monitor
    rules:
      - alert: NVLinkMonitorDown
        expr: up{job=~".*nvlinkmon.*"} == 0
        for: 5m
        labels: *warning
        annotations:
          summary: Prometheus cannot scrape nvlinkmon on {{ $labels.instance }}.
          runbook: docs/alerts.md#nvlinkmonitordown
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkmonitordown{{ end }}

      # Long enough for a GPU reset or a driver upgrade.
      - alert: NVLinkMonitorNoDriver
        expr: nvlinkmon_up == 0
        for: 15m
        labels: *warning
        annotations:
          summary: nvlinkmon on {{ $labels.instance }} cannot read the NVIDIA driver.
          runbook: docs/alerts.md#nvlinkmonitornodriver
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkmonitornodriver{{ end }}

      - alert: NVLinkMonitorStale
        expr: time() - nvlinkmon_last_sample_timestamp_seconds > 300 unless nvlinkmon_up == 0
        for: 5m
        labels: *warning
        annotations:
          summary: >-
            nvlinkmon on {{ $labels.instance }} has taken no sample for
            {{ $value | humanizeDuration }}.
          runbook: docs/alerts.md#nvlinkmonitorstale
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkmonitorstale{{ end }}

      - alert: NVLinkMemoryDown
        expr: nvlinkmon_memory_up == 0
        for: 5m
        labels: *warning
        annotations:
          summary: The memory of nvlinkmon on {{ $labels.instance }} is damaged or cannot be written.
          runbook: docs/alerts.md#nvlinkmemorydown
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinkmemorydown{{ end }}

      # The window is longer than the time between two hourly checks.
      - alert: NVLinkNotChecked
        expr: increase(nvlink_checks_total{outcome="not_checked"}[90m]) > 0
        for: 1m
        labels: *warning
        annotations:
          summary: nvlink-bw check could not test the GPUs of {{ $labels.instance }}.
          runbook: docs/alerts.md#nvlinknotchecked
          runbook_url: >-
            {{ range query "fleet:nvlink_runbook:info" }}{{ .Labels.url }}#nvlinknotchecked{{ end }}
