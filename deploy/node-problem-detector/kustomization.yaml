# Set both images, then run `kubectl apply -k` on this folder. See docs/guides/drain.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources: [daemonset.yaml]
configMapGenerator:
  - name: nvlink-problem-detector
    files: [nvlink.json, plugin.sh]
images:
  - name: nvlinkmon
    newName: nvlinkmon
  - name: node-problem-detector
    newName: node-problem-detector
