apiVersion: v2
name: nvlinkmon
description: The NVLink monitor on every GPU node, with its alerts and its dashboard
version: 0.2.0
appVersion: 0.2.0
