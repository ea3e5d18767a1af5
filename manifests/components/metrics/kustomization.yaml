# Moves metrics and introspection from loopback to port 8443, over HTTPS and for bearer tokens that
# RBAC allows. Bind one of the roles here to whoever should read them: see docs/observability.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - roles.yaml
patches:
  - target: {kind: Deployment, name: berth}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--metrics-address=:8443"}
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: metrics, containerPort: 8443}}
