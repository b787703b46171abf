# The sandbox service. docs/kubernetes.md lists the Secrets that it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gateways.yaml
  - nodes.yaml
images:
  - name: baton
    newName: registry.invalid/baton # The image that you built from deploy/Dockerfile.
    newTag: latest
