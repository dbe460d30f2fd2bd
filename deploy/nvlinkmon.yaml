# The service's settings. The keys are the long option names in `nvlinkmon --help`.
# After a change: systemctl reload nvlinkmon (for `listen`: restart)

# /metrics and /healthz, on every interface. "127.0.0.1:9846" keeps them on this machine.
listen: ":9846"

# One line a minute for each GPU, averaged. Events are written at once.
log-interval: 60
output: /var/log/nvlinkmon/nvlinkmon.log
