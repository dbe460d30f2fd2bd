# The detector's image has no Python. So its one binary is copied out, and runs in our image.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvlink-problem-detector
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nvlink-problem-detector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nvlink-problem-detector
    spec:
      serviceAccountName: nvlink-problem-detector
      # The pod does not open the driver, so it stays while the GPU Operator upgrades that.
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - operator: Exists
      # A Service named nvlinkmon would otherwise set NVLINKMON_* variables, which are settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: copy
          image: node-problem-detector:v0.8.19
          command: [cp, /node-problem-detector, /detector/]
          volumeMounts:
            - {name: detector, mountPath: /detector}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      containers:
        - name: detector
          image: nvlinkmon:0.2.0
          command:
            - /detector/node-problem-detector
            - --logtostderr
            - --config.custom-plugin-monitor=/etc/node-problem-detector/nvlink/nvlink.json
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          volumeMounts:
            - {name: detector, mountPath: /detector, readOnly: true}
            - {name: plugin, mountPath: /etc/node-problem-detector/nvlink, readOnly: true}
            - {name: state, mountPath: /var/lib/nvlinkmon, readOnly: true}
          # No CPU limit: a throttled plugin would time out.
          resources:
            requests:
              cpu: 20m
              memory: 96Mi
            limits:
              memory: 256Mi
          securityContext: *confined
      volumes:
        - name: detector
          emptyDir: {}
        - name: plugin
          configMap:
            name: nvlink-problem-detector
            defaultMode: 365 # 0555
        - name: state
          hostPath:
            path: /var/lib/nvlinkmon
            type: DirectoryOrCreate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nvlink-problem-detector
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nvlink-problem-detector
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:node-problem-detector # Every cluster has it.
subjects:
  - kind: ServiceAccount
    name: nvlink-problem-detector
    namespace: kube-system
