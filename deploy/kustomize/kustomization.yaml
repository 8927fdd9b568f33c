# Three Kafka brokers, each with kproxy as a native sidecar. Needs Kubernetes 1.29 or later.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - services.yaml
  - disruption-budget.yaml

configMapGenerator:
  - name: kproxy-sidecar
    files: [kproxy.yaml]
    options:
      # kproxy reloads the file. A hash in the name would restart the brokers for every new rule.
      disableNameSuffixHash: true

# Name the image here once you have pushed it.
images:
  - name: kproxy
    newName: kproxy
    newTag: latest
